"""Tells why a language model answered wrongly: it never knew (HK-), or it knew and erred (HK+)."""

import lazy_loader

# The names are listed in __init__.pyi, and are imported on first use: torch takes seconds to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
