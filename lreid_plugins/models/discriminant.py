"""The directions in which people differ most, against how much each one varies."""

import torch
from torch import Tensor

NOISE = 1e-5
"""A direction with less than this share of the largest variance is rounding, and is left out."""


def discriminant(
    total: Tensor,
    within: Tensor,
    shrinkage: float,
    width: int,
    emphasis: float = 0.0,
    diagonal: float = 0.0,
) -> Tensor:
    """A D × width projection, from two D × D covariances.

    Args:
        total: of all features.
        within: of features around their own person's mean. The projection whitens it.
        shrinkage: first added to its variances, as a share of their mean.
        width: how many directions are kept, those of the largest total variance first.
        emphasis: each is scaled by that variance to this power.
        diagonal: the part of `shrinkage` that is a share of each variance itself instead.
    """
    within = within.clone()
    within_variances = within.diagonal()
    within_variances.add_(
        shrinkage * ((1 - diagonal) * within_variances.mean() + diagonal * within_variances)
    )
    root = torch.linalg.cholesky(within)
    half = torch.linalg.solve_triangular(root, total, upper=False)
    whitened = torch.linalg.solve_triangular(root, half.T, upper=False)
    # This takes most of the time, and float32 is enough for the leading directions.
    variances, directions = (part.to(root.dtype) for part in torch.linalg.eigh(whitened.float()))
    scales = variances.clamp(min=0) ** emphasis * (variances > NOISE * variances[-1])
    leading = (directions * scales)[:, -width:].flip(1)
    return torch.linalg.solve_triangular(root.T, leading, upper=True).float().contiguous()
