"""Linear probes over a store: sweeps, their controls and plots, and acting on what they find."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # the names are in __init__.pyi
