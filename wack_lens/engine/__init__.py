"""Runs prompts through a model, paying once for each distinct token."""
