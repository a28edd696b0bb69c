"""Faster kernels for the same arithmetic, put in place for the length of one forward pass."""
