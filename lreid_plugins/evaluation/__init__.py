"""Retrieval scores, the score matrix, and the Avalanche plugin that fills it."""
