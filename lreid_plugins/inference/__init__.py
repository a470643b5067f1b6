"""Using a run's models: embedding, search, scoring, thresholds and export."""
