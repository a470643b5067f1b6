"""All distances between two sets of features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins._utils import UserError


def pairwise_distances(left: Tensor, right: Tensor, distance: str) -> Tensor:
    if distance == "euclidean":
        return torch.cdist(left, right)
    if distance != "cosine":
        raise UserError(f"Unknown distance {distance!r}. Use cosine or euclidean.")
    return (1 - F.normalize(left) @ F.normalize(right).T).clamp(min=0)
