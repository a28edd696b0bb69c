"""Two edits that make a model say what it knows: a learned `Repair`, and a `Steering` by a mean direction."""
