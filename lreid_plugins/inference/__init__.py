"""Using a model: embedding, thresholds and export."""
