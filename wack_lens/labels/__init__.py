"""WACK labels: making them, keeping them and choosing rows from them."""
