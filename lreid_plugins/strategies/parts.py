"""What several of the later methods are built from."""

from collections.abc import Iterator
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins import ReIDModel, channels_last

BLOCK_ROWS = 1024


def copy_of(model: ReIDModel) -> ReIDModel:
    """For `setup`, in the memory layout that the trainer is going to give the model."""
    return channels_last(deepcopy(model))


def affinity_blocks(
    features: Tensor, temperature: float, diagonal: bool = True
) -> Iterator[Tensor]:
    """The affinity matrix of a whole training set, some rows at a time."""
    unit = F.normalize(features)
    for start in range(0, len(unit), BLOCK_ROWS):
        block = unit[start : start + BLOCK_ROWS] @ unit.T / temperature
        if not diagonal:
            block.diagonal(start).fill_(-torch.inf)
        yield block.softmax(1)
