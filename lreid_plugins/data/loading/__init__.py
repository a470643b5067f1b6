"""From records to batches: decoding, sampling, augmenting, and Avalanche's streams."""
