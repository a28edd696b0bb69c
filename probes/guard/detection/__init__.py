"""Telling, with no gold, whether an answer is right and why it is not."""
