"""Domains: reading, splitting and checking them, and turning them into streams and batches."""
