"""Explainable continual learning."""

import lazy_loader

from .released import finder as _finder

__version__ = "0.1.0"

# The public names are listed in __init__.pyi, and load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_finder.install()
