"""The Avalanche template, the base class of methods, and what they share."""
