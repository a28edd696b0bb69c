"""Shots and settings: the texts that a model is asked."""
