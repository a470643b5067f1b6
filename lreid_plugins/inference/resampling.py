"""From a crop that a tracker has resized bilinearly to what our own resizing would have given.

Shrinking a large crop, a tracker lets fine patterns through. Enlarging a small one, it blurs. A
fine-grained feature notices both. So the tracker resizes to a large size, and the graph shrinks
that smoothly and undoes the blur. It uses only operators that every runtime has.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

SHORTEST = 8
CLEAR_PEAK = 0.18
BLUR = 0.125
"""Bilinear is about bicubic plus this share of the second difference between source pixels."""
USUAL_PIXEL = 0.5
"""Of a crop too large to tell its size, in the network's pixels."""


def as_bicubic(images: Tensor, size: tuple[int, int]) -> Tensor:
    tall, wide = _source_pixel(images.mT, size[0]), _source_pixel(images, size[1])
    rows = _sharpened(_shrunk(images, size[1]), wide)
    return _sharpened(_shrunk(rows.mT, size[0]), tall).mT


def as_bilinear(images: Tensor, size: tuple[int, int]) -> Tensor:
    """For a model that was scored on bilinear images, which have the tracker's blur themselves."""
    return _shrunk(_shrunk(images, size[1]).mT, size[0]).mT


def _bends(images: Tensor, apart: int = 1) -> Tensor:
    padded = F.pad(images, (apart, apart, 0, 0), mode="replicate")
    return 2 * images - padded[..., 2 * apart :] - padded[..., : -2 * apart]


def _source_pixel(images: Tensor, length: int) -> Tensor:
    """Its size along the last axis. A bilinear enlargement bends only at the source's pixels."""
    given = images.shape[-1]
    bends = _bends(images)[..., 2:-2].abs()
    profile = (bends / (bends.mean(3, keepdim=True) + 1e-6)).mean((1, 2))
    profile = profile / (profile.mean(1, keepdim=True) + 1e-6) - 1
    counts = torch.arange(SHORTEST, given // 2 + 1)
    phases = (torch.arange(2, given - 2)[:, None] + 0.5) * counts / given - 0.5
    peak, place = (profile @ (2 * torch.pi * phases).cos() / (given - 4)).max(1)
    return torch.where(peak > CLEAR_PEAK, length / (place + SHORTEST), USUAL_PIXEL).view(
        -1, 1, 1, 1
    )


def _shrunk(images: Tensor, length: int) -> Tensor:
    """Pillow's bicubic filter along the last axis."""
    places = (torch.arange(images.shape[-1]) + 0.5) * length / images.shape[-1]
    x = (places[:, None] - torch.arange(length) - 0.5).abs()
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * (x - 2) ** 2)
    weights = weights * (x < 2)
    return images @ (weights / weights.sum(0))


def _sharpened(images: Tensor, pixel: Tensor) -> Tensor:
    """Between neighbours or, where a source pixel is nearer to two of ours, between those."""
    far = ((pixel - 1.2) / 0.8).clamp(0, 1)
    for apart, share, source in ((1, 1 - far, images), (2, far, images)):
        strength = (BLUR * (pixel / apart) ** 2).clamp(max=0.16)
        images = images + share * strength * _bends(source, apart)
    return images
