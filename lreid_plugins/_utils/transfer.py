"""Copies to a device that make nobody wait."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

ALIGNMENT = 16


@cache
def _copy_stream(index: int) -> Any:
    return torch.cuda.Stream(index)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """On CUDA it is pinned and has a stream of its own, so it overlaps the work that is queued."""
    if device.type != "cuda":
        return tensor.to(device, non_blocking=True)
    working = torch.cuda.current_stream(device)
    with torch.cuda.stream(copying := _copy_stream(working.device_index)):
        copied = tensor.pin_memory().to(working.device, non_blocking=True)
    working.wait_stream(copying)
    copied.record_stream(working)
    return copied


def upload_together(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Contiguous tensors of any types, in one copy."""
    if device.type == "cpu":
        return list(tensors)
    sizes = [-(-tensor.nbytes // ALIGNMENT) * ALIGNMENT for tensor in tensors]
    packed = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda")

    def unpacked(buffer: Tensor) -> list[Tensor]:
        parts = zip(buffer.split(sizes), tensors, strict=True)
        return [
            part[: original.nbytes].view(original.dtype).view(original.shape)
            for part, original in parts
        ]

    for place, tensor in zip(unpacked(packed), tensors, strict=True):
        place.copy_(tensor)
    return unpacked(upload(packed, device))
