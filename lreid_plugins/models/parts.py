"""Public parts that several methods are built from."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins.models.network import ReIDModel


class PooledFeature(nn.Module):
    """`model`'s feature from before the neck as the test feature; with `unit`, of length 1."""

    def __init__(self, model: ReIDModel, unit: bool = False) -> None:
        super().__init__()
        self.model, self.unit = model, unit

    def forward(self, images: Tensor) -> Tensor:
        pooled = self.model.outputs(images).pooled
        return F.normalize(pooled) if self.unit else pooled


def fuse(new: nn.Module, old: Mapping[str, Tensor], share: float) -> None:
    """`new` becomes share·new + (1 − share)·old, BatchNorm's statistics included.

    `share` is the new module's part. What the state dict `old` lacks, such as the newest
    classifier, stays as it is.
    """
    for name, tensor in new.state_dict().items():
        if name in old and tensor.is_floating_point():
            tensor.lerp_(old[name], 1 - share)


class TwoParts(nn.Sequential):
    """A test feature as a `descriptor` that lasts, and a `metric` that changes with each domain.

    Stored galleries then hold descriptors, which any later metric can read.
    """

    def __init__(self, descriptor: nn.Module, metric: nn.Module) -> None:
        super().__init__(descriptor, metric)
