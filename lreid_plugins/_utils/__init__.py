"""Plumbing that knows nothing of re-identification."""
