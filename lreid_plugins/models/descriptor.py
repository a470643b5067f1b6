"""A network's earlier stages as one vector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins.models.network import ReIDModel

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


def _row_means(feature_map: Tensor, focus: float) -> Tensor:
    if not focus:
        return feature_map.mean(3)
    columns = feature_map.shape[3]
    places = (torch.arange(columns, device=feature_map.device) + 0.5) / columns
    weights = (torch.pi * places).sin() ** focus
    return (feature_map * (weights / weights.sum())).sum(3)


def describe(stages: tuple[Tensor, ...], focus: float = 0.0) -> Tensor:
    """Each stage's horizontal stripes, as signed square roots of unit length."""
    parts = []
    for feature_map, stripes in zip(stages, STRIPES, strict=False):
        rows = _means(_row_means(feature_map, focus), stripes)
        roots = (rows.sign() * rows.abs().sqrt()).detach()
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            bounded = rows * (rows.abs() + 1e-3).rsqrt()  # The root's own slope is infinite at 0.
            roots = roots + (bounded - bounded.detach())
        parts.append(F.normalize(_means(roots.mT, STAGE_WIDTH // roots.shape[2]).flatten(1)))
    return torch.cat(parts, 1)


class StageDescriptor(nn.Module):
    """From images to the stripes of `model`'s first three stages, which `scatter` works on.

    With `focus`, a column at x of the width counts as sin(πx) to this power: the sides are mostly
    background.
    """

    of = staticmethod(describe)
    """The same from a pass that was already made: `StageDescriptor.of(output.stages, focus)`."""

    def __init__(self, model: ReIDModel, focus: float = 0.0) -> None:
        super().__init__()
        self.model, self.focus = model, focus
        if focus:  # Features are told apart by a digest of the state dict.
            self.register_buffer("mark", torch.tensor(focus))

    def forward(self, images: Tensor) -> Tensor:
        return describe(self.model.outputs(images, len(STRIPES)).stages, self.focus)
