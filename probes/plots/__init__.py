"""Figures of a sweep, in one style."""
