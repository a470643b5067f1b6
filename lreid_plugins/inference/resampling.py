"""From a crop that a tracker has resized to the network's size.

Shrinking a large crop, a tracker lets fine patterns through, which a fine-grained feature notices.
So the tracker resizes to a large size, and the graph shrinks that smoothly. It uses only operators
that every runtime has.
"""

import torch
from torch import Tensor


def shrunk(images: Tensor, size: tuple[int, int]) -> Tensor:
    """As Pillow's bicubic filter does it."""
    return _along_rows(_along_rows(images, size[1]).mT, size[0]).mT


def _along_rows(images: Tensor, length: int) -> Tensor:
    places = (torch.arange(images.shape[-1]) + 0.5) * length / images.shape[-1]
    x = (places[:, None] - torch.arange(length) - 0.5).abs()
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * (x - 2) ** 2)
    weights = weights * (x < 2)
    return images @ (weights / weights.sum(0))
