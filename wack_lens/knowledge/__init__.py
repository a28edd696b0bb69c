"""How well a model knows each fact, as a score, and what another model lost or gained."""
