"""Activations in HDF5."""
