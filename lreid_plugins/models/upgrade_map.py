"""A map from one model's features to another's, fitted on images that both have embedded."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STRENGTH = 3.0
"""Of the pull towards the identity, as a share of the old features' mean scatter."""
MAX_IMAGES = 4096


class UpgradeMap(nn.Module):
    """Affine. With `unit`, it works on vectors of length 1, as the cosine does."""

    weight: Tensor
    shift: Tensor

    def __init__(self, weight: Tensor, shift: Tensor, unit: bool) -> None:
        super().__init__()
        self.unit = unit
        self.register_buffer("weight", weight)
        self.register_buffer("shift", shift)

    def forward(self, features: Tensor) -> Tensor:
        return (F.normalize(features) if self.unit else features) @ self.weight + self.shift


def sample(images: int) -> Tensor:
    """Evenly spaced places among a domain's training images."""
    count = min(images, MAX_IMAGES)
    return torch.arange(count) * images // count


def fit_map(old: Tensor, new: Tensor, unit: bool, strength: float = STRENGTH) -> UpgradeMap:
    """Ridge regression towards the identity, which holds wherever these images say nothing."""
    old, new = (side.flatten(1).cpu().double() for side in (old, new))
    if unit:
        old, new = F.normalize(old), F.normalize(new)
    x, y = old - old.mean(0), new - new.mean(0)
    pull = strength * x.square().sum(0).mean().clamp(min=1e-12)
    weight = torch.linalg.solve(
        x.T @ x + pull * torch.eye(x.shape[1]), x.T @ y + pull * torch.eye(x.shape[1], y.shape[1])
    )
    return UpgradeMap(weight.float(), (new.mean(0) - old.mean(0) @ weight).float(), unit)
