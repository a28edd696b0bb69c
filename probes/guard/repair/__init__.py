"""Changing a model's state so that it gives the answer that it knows."""
