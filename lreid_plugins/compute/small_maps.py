"""3×3 convolutions of tiny, deep maps in bfloat16, as one product of matrices.

oneDNN reorders a convolution's weights in every pass. On the 4×2 maps that end a ResNet at 128×64,
that takes longer than the arithmetic.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

MAX_POSITIONS = 8
MIN_CHANNELS = 512


def _as_product(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    height, width = images.shape[2:]
    padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
    shifts = [(top, left) for top in range(3) for left in range(3)]
    # B × H × W × 9C, in the order of the weights when their channels come last.
    patches = torch.cat([padded[:, y : y + height, x : x + width] for y, x in shifts], 3)
    return F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)


def _pays(images: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> bool:
    return (
        geometry == ((1, 1), (1, 1), (1, 1), 1)  # Stride, padding, dilation and groups.
        and weight.shape[2:] == (3, 3)
        and min(weight.shape[:2]) >= MIN_CHANNELS
        and images.ndim == 4
        and images.shape[2] * images.shape[3] <= MAX_POSITIONS
    )


class SmallMaps(TorchFunctionMode):
    """Inside this block, each nn.Conv2d uses it where it pays. No module is changed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.conv2d and len(args) == 7 and _pays(*args):
            return _as_product(*args[:3])
        return func(*args, **(kwargs or {}))
