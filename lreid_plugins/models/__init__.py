"""Backbones, their weights, and the pooling, necks and heads on top."""
