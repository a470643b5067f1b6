"""The hooks, what they return, and the registry that collects it."""
