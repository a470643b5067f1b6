"""The one affine map between two models' vectors, and its one fit."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STRENGTH = 3.0
"""Of the pull towards the identity, in a map that a run fits."""
MAX_IMAGES = 4096


class AffineMap(nn.Module):
    """x·`weight` + `shift`. With `unit`, x is first scaled to length 1, as the cosine does."""

    weight: Tensor
    shift: Tensor

    def __init__(self, weight: Tensor, shift: Tensor, unit: bool = False) -> None:
        super().__init__()
        self.unit = unit
        self.register_buffer("weight", weight)
        self.register_buffer("shift", shift)

    def forward(self, features: Tensor) -> Tensor:
        return (F.normalize(features) if self.unit else features) @ self.weight + self.shift

    @staticmethod
    def change_by_ridge(scatter: Tensor, across: Tensor, strength: float) -> Tensor:
        """The weight less the identity, by ridge regression towards the identity.

        Args:
            scatter: the old vectors' sums of products, around their mean.
            across: the same of the old vectors with the new ones.
            strength: of the pull, as a share of the old vectors' mean scatter.
        """
        pull = strength * scatter.diagonal().mean().clamp(min=1e-12)
        unchanged = F.pad(scatter, (0, across.shape[1] - len(scatter)))
        return torch.linalg.solve(
            scatter + pull * torch.eye(len(scatter)).to(scatter), across - unchanged
        )


def sample(images: int) -> Tensor:
    """Evenly spaced places among a domain's training images."""
    count = min(images, MAX_IMAGES)
    return torch.arange(count) * images // count


def fit_map(old: Tensor, new: Tensor, unit: bool) -> AffineMap:
    """From two models' features of the same images. Where they say nothing, it changes nothing."""
    old, new = old.flatten(1).cpu().double(), new.flatten(1).cpu().double()
    if unit:
        old, new = F.normalize(old), F.normalize(new)
    x, y = old - old.mean(0), new - new.mean(0)
    change = AffineMap.change_by_ridge(x.T @ x, x.T @ y, STRENGTH)
    weight = change + torch.eye(*change.shape)
    return AffineMap(weight.float(), (new.mean(0) - old.mean(0) @ weight).float(), unit)
