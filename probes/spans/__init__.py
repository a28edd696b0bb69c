"""A typed span detector: where an answer is wrong about its context, and how."""
