"""Explains the wrong answers in a user's own log: did the model know, what misled it, and what mends it."""
