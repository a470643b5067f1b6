"""Public parts that several methods are built from."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins.models.network import ReIDModel, gem


class PooledFeature(nn.Module):
    """`model`'s feature from before the neck as the test feature; with `unit`, of length 1."""

    def __init__(self, model: ReIDModel, unit: bool = False) -> None:
        super().__init__()
        self.model, self.unit = model, unit

    def forward(self, images: Tensor) -> Tensor:
        pooled = self.model.outputs(images).pooled
        return F.normalize(pooled) if self.unit else pooled

    def arguments(self) -> dict[str, Any]:
        return {"model": self.model, "unit": self.unit}

    def trim(self) -> None:
        self.model.heads.clear()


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

    def arguments(self) -> dict[str, Any]:
        return {"descriptor": self[0], "metric": self[1]}


class Metric(nn.Module):
    """From descriptors to unit vectors: less their `mean`, through the matrix `projection`."""

    mean: Tensor
    projection: Tensor

    def __init__(self, mean: Tensor, projection: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("projection", projection)

    def forward(self, descriptors: Tensor) -> Tensor:
        return F.normalize((descriptors - self.mean) @ self.projection)

    def arguments(self) -> dict[str, Any]:
        return {"mean": self.mean, "projection": self.projection}


class TwoMetrics(nn.Module):
    """A metric for a descriptor's `first` values, beside a `second` for the rest.

    The first one's unit vector counts `weight` times as much as the second one's.
    """

    weight: Tensor

    def __init__(self, first: Metric, second: Metric, weight: Tensor) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.register_buffer("weight", weight)

    def forward(self, descriptors: Tensor) -> Tensor:
        split = len(self.first.mean)
        parts = (
            self.weight * self.first(descriptors[:, :split]),
            self.second(descriptors[:, split:]),
        )
        return F.normalize(torch.cat(parts, 1))

    def arguments(self) -> dict[str, Any]:
        return {"first": self.first, "second": self.second, "weight": self.weight}


class TwoNetworks(nn.Module):
    """The embeddings of `working` and of `memory` side by side, or the first one's twice."""

    def __init__(self, working: ReIDModel, memory: ReIDModel | None) -> None:
        super().__init__()
        self.working, self.memory = working, memory

    def forward(self, images: Tensor) -> Tensor:
        first = self.working.embed(images)
        second = first if self.memory is None else self.memory.embed(images)
        return F.normalize(torch.cat([first, second], 1))

    def arguments(self) -> dict[str, Any]:
        return {"working": self.working, "memory": self.memory}

    def trim(self) -> None:
        for network in filter(None, (self.working, self.memory)):
            network.heads.keep_newest_neck()


class ProjectedPool(nn.Linear):
    """GeM pooling, a linear layer, and a length of nearly 1: DKP's mean."""

    cut = False

    def forward(self, feature_map: Tensor) -> Tensor:
        projected = super().forward(gem(feature_map))
        return projected / (projected.norm(dim=-1, keepdim=True) + 1e-4)

    @classmethod
    def install(cls, model: ReIDModel, cut: bool) -> None:
        """As `model`'s pooling. With `cut`, a ResNet also loses its fourth stage."""
        network = getattr(model.backbone, "network", model.backbone)  # timm's lies one deeper.
        if cut and hasattr(network, "layer4"):
            network.layer4 = nn.Identity()
        if not isinstance(model.pool, cls):  # Another trainer may have trained this model.
            model.pool = cls(model.feature_map_shape()[0], model.width)
            model.pool.cut = cut
