"""Lifelong person re-identification: methods as Avalanche plugins, under one protocol.

The public names are listed in __init__.pyi. They load on first use, so importing this package
does not import torch.
"""

import warnings

import lazy_loader

# Avalanche gives this at import, about a solver that only its GEM plugin needs.
warnings.filterwarnings("ignore", "no QP solver found")

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
