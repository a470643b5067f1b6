"""Bi-C2R's network from one model's features to another's."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATHS, PATH_WIDTH, PROTOTYPES = 4, 32, 16


def _path(width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((width, PATH_WIDTH, PATH_WIDTH, width)):
        norm = nn.BatchNorm1d(outputs, eps=2e-5, momentum=0.9)
        layers += [nn.Linear(inputs, outputs, bias=False), norm, nn.PReLU(outputs)]
    return nn.Sequential(*layers)


def _chooser(width: int, choices: int) -> nn.Module:
    widths = width, max(1, width // 2), max(1, width // 4), choices
    return nn.Sequential(*(nn.Linear(*pair) for pair in pairwise(widths)), nn.Softmax(1))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.paths = nn.ModuleList(_path(width) for _ in range(PATHS))
        self.prototypes = nn.Parameter(torch.zeros(PROTOTYPES, width))
        self.choice, self.gate = _chooser(width, PROTOTYPES), _chooser(width, 2)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, features: Tensor) -> Tensor:
        first, second = self.gate(features).split(1, dim=1)
        paths = torch.stack([path(features) for path in self.paths]).sum(0)
        return features + first * paths + second * (self.choice(features) @ self.prototypes)


class Transfer(nn.Sequential):
    """Unit vectors in and out."""

    def __init__(self, width: int) -> None:
        super().__init__(Block(width), Block(width))

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(super().forward(features))


class Blend(nn.Module):
    """A stored vector moves as far as the fused weights did."""

    def __init__(self, transfer: Transfer, share: float) -> None:
        super().__init__()
        self.transfer, self.share = transfer, share

    def forward(self, features: Tensor) -> Tensor:
        unit = F.normalize(features)
        return self.share * self.transfer(unit) + (1 - self.share) * unit
