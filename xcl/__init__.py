"""Explainable continual learning."""

from lazy_loader import attach_stub as _attach

__version__ = "0.2.0"

# The public names are listed in __init__.pyi, and load on first use.
__getattr__, __dir__, __all__ = _attach(__name__, __file__)
