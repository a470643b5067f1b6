"""Many runs in one folder: methods × seeds, grids, shared work and workers."""
