"""What it costs to embed one image."""

import statistics
import time
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from lreid_plugins.models.description import describe_feature, trim

WARM_UP, TIMED = 2, 7


class ImageCost(NamedTuple):
    """None where a run has not measured it."""

    multiply_adds: int | None
    """In convolutions and products of matrices. Most papers call these FLOPs."""
    test_parameters: int | None
    milliseconds: float | None
    """For one image alone, in float32 and without decoding it."""


class _TensorsRead(TorchFunctionMode):
    """Notes each tensor that is given to any of torch's functions."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):  # Not so for a shape.
            self.ids.update(map(id, tree_leaves((args, kwargs))))
        return result


@torch.no_grad()
def image_cost(feature: nn.Module, image_size: tuple[int, int], device: torch.device) -> ImageCost:
    """Of a test feature as it is exported. Only the tensors that its pass reads count."""
    image = torch.zeros(1, 3, *image_size, device=device).to(memory_format=torch.channels_last)
    if describe_feature(feature) is not None:  # Else only its author knows what it can do without.
        feature = deepcopy(feature)
        trim(feature)
    # The counter knows attention only as its plain products.
    with (
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
        _TensorsRead() as read,
    ):
        feature(image)
    # A metric that is solved for is kept as a buffer. BatchNorm's statistics never count in papers.
    matrices = [buffer for buffer in feature.buffers() if buffer.ndim > 1]
    used = [tensor for tensor in (*feature.parameters(), *matrices) if id(tensor) in read.ids]

    seconds = []
    for _ in range(WARM_UP + TIMED):
        began = time.perf_counter()
        feature(image).cpu()  # It waits for a GPU.
        seconds.append(time.perf_counter() - began)
    return ImageCost(
        multiply_adds=counter.get_total_flops() // 2,
        test_parameters=sum(tensor.numel() for tensor in used),
        milliseconds=round(1000 * statistics.median(seconds[WARM_UP:]), 3),
    )
