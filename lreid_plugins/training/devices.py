"""Choosing the device."""

import os

import torch

from lreid_plugins._utils import UserError


def resolve_device(name: str | torch.device | None, distributed: bool = False) -> torch.device:
    """`auto` is the GPU if there is one. Each process of a distributed run takes its own."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if distributed and str(name) == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(
            f"The device {str(name)!r} is not available here. Use auto, cpu, cuda or cuda:N."
        ) from error
    return device
