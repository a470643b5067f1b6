"""Choosing the device."""

import torch

from lreid_plugins.errors import UserError


def resolve_device(name: str | torch.device | None) -> torch.device:
    """`auto` is the GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(
            f"The device {str(name)!r} is not available here. Use auto, cpu, cuda or cuda:N."
        ) from error
    return device
