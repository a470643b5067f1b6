"""A run: its plan, its folder, the loop that carries it out, and its result."""
