"""DKP's second branch, which gives each image's mean a spread."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import gem

EPSILON = 1e-4


def unit(vectors: Tensor) -> Tensor:
    return vectors / (vectors.norm(dim=-1, keepdim=True) + EPSILON)


def draw(means: Tensor, spreads: Tensor, count: int) -> Tensor:
    """Unit vectors from each row's Gaussian: all rows' first, then their second, and so on."""
    noise = torch.randn(count, *means.shape, dtype=means.dtype, device=means.device)
    return unit(means + spreads * noise).flatten(0, 1)


class Spread(nn.Module):
    """A standard deviation for each of the mean's values."""

    def __init__(self, channels: int, width: int, kernel: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, channels, kernel, bias=False)
        self.linear = nn.Linear(channels, width)

    def forward(self, feature_map: Tensor) -> Tensor:
        pooled = gem(self.convolution(feature_map)) + EPSILON
        return F.relu(unit(self.linear(pooled))) + EPSILON
