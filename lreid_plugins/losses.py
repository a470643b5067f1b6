"""Losses that methods share. They need no trainer."""

import torch
import torch.nn.functional as F
from torch import Tensor

__all__ = [
    "affinity",
    "distillation",
    "divergence",
    "hardest_distances",
    "identity_loss",
    "triplet",
]


def identity_loss(
    logits: Tensor,
    labels: Tensor,
    smoothing: float = 0.0,
    *,
    allowed: Tensor | None = None,
    smoothing_classes: int | None = None,
) -> Tensor:
    """Smoothed cross-entropy. The target is (1 − smoothing)·onehot + smoothing / n.

    Args:
        logits: a row for each image.
        labels: each image's column.
        smoothing: the share of the target that is spread evenly.
        allowed: which entries of each row take part. Default: all.
        smoothing_classes: n. Default: the number of allowed entries.
    """
    if allowed is None:
        allowed = torch.ones_like(logits, dtype=torch.bool)
    log_p = logits.masked_fill(~allowed, -torch.inf).log_softmax(1).masked_fill(~allowed, 0)
    uniform = log_p.sum(1) / (smoothing_classes or allowed.sum(1))
    of_label = log_p.gather(1, labels[:, None])[:, 0]
    return -((1 - smoothing) * of_label + smoothing * uniform).mean()


def hardest_distances(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's Euclidean distance to its farthest positive and to its nearest negative.

    Rows of `features` with equal `labels` are positives.
    """
    squares = features.square().sum(1)
    distances = (squares[:, None] + squares - 2 * features @ features.T).clamp(min=1e-12).sqrt()
    same = labels[:, None] == labels
    return distances.masked_fill(~same, 0).amax(1), distances.masked_fill(same, torch.inf).amin(1)


def triplet(features: Tensor, labels: Tensor, margin: float | None = 0.3) -> Tensor:
    """Batch-hard triplet loss on rows of `features`, of the people in `labels`.

    It is a hinge with this `margin`, or softplus if that is None.
    """
    positive, negative = hardest_distances(features, labels)
    gap = positive - negative
    return (F.softplus(gap) if margin is None else F.relu(gap + margin)).mean()


def distillation(logits: Tensor, teacher_logits: Tensor, temperature: float = 2.0) -> Tensor:
    """T² times the cross-entropy from `teacher_logits` to `logits`, at the `temperature` T.

    The student's softmax runs over all its classes, so new classes' logits are pushed down.
    """
    target = (teacher_logits / temperature).softmax(1)
    log_p = (logits / temperature).log_softmax(1)[:, : target.shape[1]]
    return -(temperature**2) * (target * log_p).sum(1).mean()


def affinity(features: Tensor, temperature: float = 0.1) -> Tensor:
    """For each row of `features`, the softmax at `temperature` of its cosines to all rows."""
    unit = F.normalize(features)
    return (unit @ unit.T / temperature).softmax(1)


def divergence(target: Tensor, prediction: Tensor) -> Tensor:
    """KL(`target` ‖ `prediction`) of rows of probabilities, averaged. Neither is detached."""
    tiny = torch.finfo(target.dtype).tiny  # At a low temperature, a probability rounds to 0.
    return (
        (target * (target.clamp(min=tiny).log() - prediction.clamp(min=tiny).log())).sum(1).mean()
    )
