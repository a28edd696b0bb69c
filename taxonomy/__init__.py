"""One label space for hallucinated spans in prose, code and markdown, with its samples and scores."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
