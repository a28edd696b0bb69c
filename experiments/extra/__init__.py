"""Experiments that the paper leaves open."""
