"""Scoring any back end on samples that it was not trained on."""
