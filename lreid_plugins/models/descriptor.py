"""A network's earlier stages as one vector, and the metric on top of it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import ReIDModel

STRIPES = (8, 8, 4)
"""Of the first three stages. Later ones know ImageNet's classes better than people's clothes."""
STAGE_WIDTH = 1024


def _means(values: Tensor, groups: int) -> Tensor:
    """Of neighbours along the last axis. ONNX has no adaptive pooling for uneven groups."""
    size = values.shape[-1]
    if size <= groups:
        return values
    group_of = torch.arange(size, device=values.device) * groups // size
    members = (group_of[:, None] == torch.arange(groups, device=values.device)).to(values.dtype)
    return values @ (members / members.sum(0))


def describe(stages: tuple[Tensor, ...]) -> Tensor:
    """Each stage's horizontal stripes, as signed square roots of unit length."""
    parts = []
    for feature_map, stripes in zip(stages, STRIPES, strict=False):
        rows = _means(feature_map.mean(3), stripes)
        roots = rows.sign() * rows.abs().sqrt()
        parts.append(F.normalize(_means(roots.mT, STAGE_WIDTH // roots.shape[2]).flatten(1)))
    return torch.cat(parts, 1)


class Readout(nn.Module):
    """From images to their descriptors, and through the metric if there is one."""

    mean: Tensor | None
    projection: Tensor | None

    def __init__(self, model: ReIDModel, metric: tuple[Tensor, Tensor] | None = None) -> None:
        super().__init__()
        self.model = model
        for name, value in zip(("mean", "projection"), metric or (None, None), strict=True):
            self.register_buffer(name, value)

    def forward(self, images: Tensor) -> Tensor:
        descriptors = describe(self.model.outputs(images).stages)
        if self.mean is None or self.projection is None:
            return descriptors
        return F.normalize((descriptors - self.mean) @ self.projection)
