"""A domain's covariances, gathered in one pass, and the metric that follows from several."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

NOISE = 1e-5
"""A direction with less than this share of the largest variance is rounding, and is left out."""


class Statistics(NamedTuple):
    mean: Tensor
    total: Tensor
    within: Tensor
    """The covariance of images around their own person's mean."""
    freedom: Tensor
    """Images minus people."""

    def packed(self) -> dict[str, Tensor]:
        """With half of each symmetric matrix."""
        rows, columns = torch.tril_indices(*self.total.shape, device=self.total.device)
        halves = {name: getattr(self, name)[rows, columns] for name in ("total", "within")}
        return self._asdict() | halves

    @classmethod
    def unpacked(cls, stored: dict[str, Tensor]) -> "Statistics":
        mean = stored["mean"]
        rows, columns = torch.tril_indices(len(mean), len(mean), device=mean.device)

        def whole(half: Tensor) -> Tensor:
            matrix = half.new_empty(len(mean), len(mean))
            matrix[rows, columns] = matrix[columns, rows] = half
            return matrix

        return cls(mean, whole(stored["total"]), whole(stored["within"]), stored["freedom"])

    def carried(self, change: Tensor, shift: Tensor) -> "Statistics":
        """Those of the descriptors x + x·change + shift."""
        linear = change.float() + torch.eye(len(change), device=change.device)
        total, within = (linear.T @ matrix @ linear for matrix in (self.total, self.within))
        return Statistics(self.mean @ linear + shift, total, within, self.freedom)


class Moments:
    """The means and the covariance of pairs of rows, in memory that does not grow with them."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, left: Tensor, right: Tensor) -> None:
        if not self.count:  # Measuring from near the mean keeps float32's products exact enough.
            self.origins = left.mean(0), right.mean(0)
            self.sums = [
                origin.new_zeros(len(origin), dtype=torch.float64) for origin in self.origins
            ]
            self.products = self.sums[0].outer(self.sums[1])
        left, right = left - self.origins[0], right - self.origins[1]
        self.sums = [self.sums[0] + left.sum(0), self.sums[1] + right.sum(0)]
        self.products += left.T @ right
        self.count += len(left)

    def mean(self, side: int) -> Tensor:
        return (self.origins[side] + self.sums[side] / self.count).float()

    def scatter(self) -> Tensor:
        """The sum of products around the means."""
        return self.products - self.sums[0].outer(self.sums[1]) / self.count


class Gatherer:
    """Takes descriptors in the order of their people. Only the newest person's sum is held."""

    def __init__(self) -> None:
        self.moments, self.people = Moments(), 0
        self._open: tuple[Tensor, Tensor, Tensor] | None = None
        self._between: Tensor | float = 0.0

    def add(self, descriptors: Tensor, labels: Tensor) -> None:
        self.moments.add(descriptors, descriptors)
        rows, counts = descriptors - self.moments.origins[0], torch.ones_like(descriptors[:, 0])
        if self._open:
            labels, rows, counts = map(
                torch.cat, zip(self._open, (labels, rows, counts), strict=True)
            )
        members = (labels.unique()[:, None] == labels).to(rows.dtype)
        sums, counts = members @ rows, members @ counts
        self._close(sums[:-1], counts[:-1])
        self._open = labels[-1:], sums[-1:], counts[-1:]

    def _close(self, sums: Tensor, counts: Tensor) -> None:
        self._between = self._between + (sums.T @ (sums / counts[:, None])).double()
        self.people += len(counts)

    def finish(self) -> Statistics:
        assert self._open is not None
        self._close(*self._open[1:])
        moments, freedom = self.moments, self.moments.count - self.people
        total = moments.scatter() / max(1, moments.count - 1)
        within = (moments.products - self._between) / max(1, freedom)
        return Statistics(
            moments.mean(0), total.float(), within.float(), total.new_tensor([freedom])
        )


def fit_drift(old: Moments, across: Moments, stiffness: float) -> dict[str, Tensor]:
    """Ridge regression from old descriptors to new ones, towards the identity."""
    scatter = old.scatter()
    ridge = (
        stiffness * scatter.diagonal().mean().clamp(min=1e-12) * torch.eye(len(scatter)).to(scatter)
    )
    change = torch.linalg.solve(scatter + ridge, across.scatter() - scatter).half()
    return {"change": change, "shift": across.mean(1) - old.mean(0) - old.mean(0) @ change.float()}


def solve(domains: Sequence[Statistics], shrinkage: float, width: int) -> tuple[Tensor, Tensor]:
    """The mean, and the projection onto what varies most between people and least within."""
    weights = torch.cat([domain.freedom for domain in domains]).sqrt()
    mean, total, within = (
        sum(
            (
                weight * domain[part].double()
                for weight, domain in zip(weights / weights.sum(), domains, strict=True)
            ),
            weights.new_zeros(()),
        )
        for part in range(3)
    )
    within.diagonal().add_(shrinkage * within.diagonal().mean())
    root = torch.linalg.cholesky(within)
    half = torch.linalg.solve_triangular(root, total, upper=False)
    variances, directions = torch.linalg.eigh(
        torch.linalg.solve_triangular(root, half.T, upper=False)
    )
    leading = (directions * (variances > NOISE * variances[-1]))[:, -width:].flip(1)
    return mean.float(), torch.linalg.solve_triangular(
        root.T, leading, upper=True
    ).float().contiguous()
