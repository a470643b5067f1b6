"""Choosing patches of a feature map, and the losses on them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PatchSampler(nn.Sequential):
    """From a feature map to B × patches × positions: one-hot, with a Gumbel-softmax's gradient."""

    def __init__(self, channels: int, patches: int) -> None:
        hidden = 2 * channels
        super().__init__(
            nn.Conv2d(channels, hidden, 1),
            nn.BatchNorm2d(hidden),
            nn.ReLU(),
            nn.Conv2d(hidden, patches, 1),
        )

    def forward(self, feature_map: Tensor) -> Tensor:
        soft = F.gumbel_softmax(super().forward(feature_map.detach()).flatten(2))
        # torch's own hard form is off by a rounding, so that equal patches would not be equal.
        return F.one_hot(soft.argmax(2), soft.shape[2]) + (soft - soft.detach())


def patches_at(choice: Tensor, feature_map: Tensor) -> Tensor:
    """B × patches × channels."""
    return choice @ feature_map.flatten(2).mT


def relation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """On distances among an image's patches, plus those among the images for each patch."""

    def distances(sets: Tensor) -> Tensor:
        found = torch.cdist(sets, sets, compute_mode="donot_use_mm_for_euclid_dist")
        return found / (found.sum() / (found > 0).sum().clamp(min=1)).clamp(min=1e-12)

    within_images = F.smooth_l1_loss(distances(student), distances(teacher))
    learned, taught = (distances(patches.transpose(0, 1)) for patches in (student, teacher))
    return within_images + F.smooth_l1_loss(learned, taught)


def confidence_loss(logits: Tensor, temperature: float) -> Tensor:
    log_p = (logits / temperature).log_softmax(1)
    return -(temperature**2) * (log_p.exp() * log_p).sum(1).mean()


def diversity_loss(patches: Tensor) -> Tensor:
    """The mean cosine between an image's distinct patches."""
    unit, count = F.normalize(patches, dim=2), patches.shape[1]
    return (unit @ unit.mT).triu(1).sum((1, 2)).mean() / (count * (count - 1) / 2)
