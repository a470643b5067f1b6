"""Stored vectors: searching them, and carrying them to a later model."""
