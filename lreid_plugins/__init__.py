"""Lifelong person re-identification: methods as Avalanche plugins, under one protocol.

The public names are listed in __init__.pyi. They load on first use, so importing this package
does not import torch.
"""

import os
import warnings

import lazy_loader

# Avalanche gives this at import, about a solver that only its GEM plugin needs.
warnings.filterwarnings("ignore", "no QP solver found")

# People run this beside camera footage. These libraries report their use unless told otherwise
# before they start. A user's own value stands.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Avalanche imports it.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
