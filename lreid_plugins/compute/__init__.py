"""Devices, processes, precision and kernels. None of it changes more than the rounding."""
