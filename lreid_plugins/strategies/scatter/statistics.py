"""A domain's covariances, gathered in one pass, and the metric that follows from several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lreid_plugins import discriminant

CHUNK = 512
LINK_WEIGHT = 1.5
"""The tracks that get linked are a person's most alike ones, so they understate the variation."""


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


class Groups:
    """The scatter of groups' means. Rows come group by group, so only the newest sum is held."""

    def __init__(self) -> None:
        self.count = 0
        self._open: tuple[Tensor, Tensor, Tensor] | None = None
        self._scatter: Any = 0.0

    def add(self, rows: Tensor, labels: Tensor) -> None:
        counts = torch.ones_like(rows[:, 0])
        if self._open:
            labels, rows, counts = map(
                torch.cat, zip(self._open, (labels, rows, counts), strict=True)
            )
        members = (labels.unique_consecutive()[:, None] == labels).to(rows.dtype)
        sums, counts = members @ rows, members @ counts
        self._close(sums[:-1], counts[:-1])
        self._open = labels[-1:], sums[-1:], counts[-1:]

    def _close(self, sums: Tensor, counts: Tensor) -> None:
        self._scatter += (sums.T @ (sums / counts[:, None])).double()
        self.count += len(counts)

    def finish(self) -> Tensor:
        assert self._open is not None
        self._close(*self._open[1:])
        return self._scatter


class Gatherer:
    """Takes a domain's descriptors in the order of `chunks`."""

    def __init__(self, labels: Tensor) -> None:
        self.labels, self.moments, self.people = labels, Moments(), Groups()

    def chunks(self) -> Sequence[Tensor]:
        return self.labels.argsort(stable=True).split(CHUNK)

    def add(self, descriptors: Tensor, chosen: Tensor) -> None:
        self.moments.add(descriptors, descriptors)
        self.people.add(descriptors - self.moments.origins[0], self.labels[chosen])

    def finish(self) -> Statistics:
        moments = self.moments
        within, freedom = self._within()
        total = moments.scatter() / max(1, moments.count - 1)
        return Statistics(
            moments.mean(0), total.float(), within.float(), total.new_tensor([freedom])
        )

    def _within(self) -> tuple[Tensor, float]:
        scatter = self.moments.products - self.people.finish()
        freedom = self.moments.count - self.people.count
        return scatter / max(1, freedom), freedom


class TrackGatherer(Gatherer):
    """A person varies within a track, between linked tracks, and as the cameras' means do.

    Each part is averaged on its own. Pooled, the many unlinked tracks would drown the links.
    """

    def __init__(self, labels: Tensor, tracklets: Tensor, cameras: Tensor) -> None:
        super().__init__(labels)
        self.tracklets, self.cameras, self.tracks = tracklets, cameras, Groups()
        self._camera_sums: Any = 0.0

    def chunks(self) -> Sequence[Tensor]:
        return (self.labels * len(self.labels) + self.tracklets).argsort(stable=True).split(CHUNK)

    def add(self, descriptors: Tensor, chosen: Tensor) -> None:
        super().add(descriptors, chosen)
        self.tracks.add(descriptors - self.moments.origins[0], self.tracklets[chosen])
        members = self.cameras.unique()[:, None] == self.cameras[chosen]
        self._camera_sums += members.to(descriptors.dtype) @ descriptors

    def _within(self) -> tuple[Tensor, float]:
        images, tracks, people = self.moments.count, self.tracks.finish(), self.people.finish()
        within = (self.moments.products - tracks) / max(1, images - self.tracks.count)
        # A site counts by the images that its links join, since tracks alone teach little.
        linked = max(1.0, (self.tracks.count - self.people.count) * images / self.tracks.count)
        counts = self.cameras.bincount()[:, None]
        centres = self._camera_sums / counts - self.moments.mean(0)
        cameras = centres.T @ (centres * counts / images)
        return within + LINK_WEIGHT * (tracks - people) / linked + cameras, linked


def fit_drift(old: Moments, across: Moments, stiffness: float) -> dict[str, Tensor]:
    """Ridge regression from old descriptors to new ones, towards the identity."""
    scatter = old.scatter()
    ridge = (
        stiffness * scatter.diagonal().mean().clamp(min=1e-12) * torch.eye(len(scatter)).to(scatter)
    )
    change = torch.linalg.solve(scatter + ridge, across.scatter() - scatter).half()
    return {"change": change, "shift": across.mean(1) - old.mean(0) - old.mean(0) @ change.float()}


def solve(
    domains: Sequence[Statistics],
    shrinkage: float,
    width: int,
    emphasis: float,
    diagonal: float = 0.0,
) -> tuple[Tensor, Tensor]:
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
    return mean.float(), discriminant(total, within, shrinkage, width, emphasis, diagonal)
