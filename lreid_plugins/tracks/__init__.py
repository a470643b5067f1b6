"""A tracker's output as a site of crops, and which of its tracks are one person."""
