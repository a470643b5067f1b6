"""A domain's covariances, gathered in one pass and in memory that does not grow with it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lreid_plugins import AffineMap
from lreid_plugins.strategies.scatter.statistics import Statistics

CHUNK = 512
OF_A_PERSON, SAMPLE = 6, 3000
LINK_WEIGHT = 1.5
"""The tracks that get linked are a person's most alike ones, so they understate the variation."""


class Moments:
    """The means of pairs of rows, and the sums of their products.

    All is measured from the first rows' means, which keeps float32's products exact enough.
    """

    def __init__(self) -> None:
        self.count = 0

    def add(self, left: Tensor, right: Tensor) -> None:
        if not self.count:
            self.left_origin, self.right_origin = left.mean(0), right.mean(0)
            self.left_sum = torch.zeros_like(self.left_origin, dtype=torch.float64)
            self.right_sum = torch.zeros_like(self.right_origin, dtype=torch.float64)
            self.products = self.left_sum.outer(self.right_sum)
        left, right = left - self.left_origin, right - self.right_origin
        self.left_sum += left.sum(0)
        self.right_sum += right.sum(0)
        self.products += left.T @ right
        self.count += len(left)

    @property
    def left_mean(self) -> Tensor:
        return (self.left_origin + self.left_sum / self.count).float()

    @property
    def right_mean(self) -> Tensor:
        return (self.right_origin + self.right_sum / self.count).float()

    def scatter(self) -> Tensor:
        """The sum of products around the means."""
        return self.products - self.left_sum.outer(self.right_sum) / self.count


class _OpenGroup(NamedTuple):
    """The group that the next rows may go on with. Each field has one row."""

    label: Tensor
    total: Tensor
    size: Tensor


class Groups:
    """The scatter of groups' means. Rows come group by group, so only the newest sum is held."""

    def __init__(self) -> None:
        self.count = 0
        self._open: _OpenGroup | None = None
        self._scatter = torch.zeros((), dtype=torch.float64)

    def add(self, rows: Tensor, labels: Tensor) -> None:
        sizes = torch.ones_like(rows[:, 0])
        if self._open:
            labels = torch.cat([self._open.label, labels])
            rows = torch.cat([self._open.total, rows])
            sizes = torch.cat([self._open.size, sizes])
        members = (labels.unique_consecutive()[:, None] == labels).to(rows.dtype)
        totals, sizes = members @ rows, members @ sizes
        self._close(totals[:-1], sizes[:-1])
        self._open = _OpenGroup(labels[-1:], totals[-1:], sizes[-1:])

    def _close(self, totals: Tensor, sizes: Tensor) -> None:
        self._scatter = self._scatter + (totals.T @ (totals / sizes[:, None])).double()
        self.count += len(sizes)

    def finish(self) -> Tensor:
        assert self._open is not None
        self._close(self._open.total, self._open.size)
        return self._scatter


class Gatherer:
    """Takes a domain's descriptors in the order of `chunks`."""

    def __init__(self, labels: Tensor) -> None:
        self.labels, self.moments, self.people = labels, Moments(), Groups()

    def chunks(self) -> Sequence[Tensor]:
        return self.labels.argsort(stable=True).split(CHUNK)

    def add(self, descriptors: Tensor, chosen: Tensor) -> None:
        self.moments.add(descriptors, descriptors)
        self.people.add(descriptors - self.moments.left_origin, self.labels[chosen])

    def finish(self) -> Statistics:
        within, freedom = self._within()
        total = self.moments.scatter() / max(1, self.moments.count - 1)
        return Statistics(
            self.moments.left_mean, total.float(), within.float(), total.new_tensor([freedom])
        )

    def _within(self) -> tuple[Tensor, float]:
        """The covariance within people, and its degrees of freedom."""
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
        self._camera_sums = torch.zeros(())

    def chunks(self) -> Sequence[Tensor]:
        by_person_then_track = self.labels * len(self.labels) + self.tracklets
        return by_person_then_track.argsort(stable=True).split(CHUNK)

    def add(self, descriptors: Tensor, chosen: Tensor) -> None:
        super().add(descriptors, chosen)
        self.tracks.add(descriptors - self.moments.left_origin, self.tracklets[chosen])
        members = self.cameras.unique()[:, None] == self.cameras[chosen]
        self._camera_sums = self._camera_sums + members.to(descriptors.dtype) @ descriptors

    def _within(self) -> tuple[Tensor, float]:
        images = self.moments.count
        of_tracks, of_people = self.tracks.finish(), self.people.finish()
        within_tracks = (self.moments.products - of_tracks) / max(1, images - self.tracks.count)

        # A site counts by the images that its links join, since tracks alone teach little.
        linked = max(1.0, (self.tracks.count - self.people.count) * images / self.tracks.count)
        between_tracks = LINK_WEIGHT * (of_tracks - of_people) / linked

        counts = self.cameras.bincount()[:, None]
        centres = self._camera_sums / counts - self.moments.left_mean
        between_cameras = centres.T @ (centres * counts / images)
        return within_tracks + between_tracks + between_cameras, linked


def some_of_each(labels: Tensor) -> Tensor:
    """The places of a few images of each person, spread over all of theirs."""
    by_person = labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist())
    most_images_first = sorted(by_person, key=len, reverse=True)
    spread = [
        places[:: max(1, len(places) // OF_A_PERSON)][:OF_A_PERSON] for places in most_images_first
    ]
    return torch.cat(spread)[:SAMPLE]


def fit_drift(old: Moments, across: Moments, stiffness: float) -> dict[str, Tensor]:
    """Ridge regression from old descriptors to new ones, towards the identity."""
    change = AffineMap.change_by_ridge(old.scatter(), across.scatter(), stiffness).half()
    shift = across.right_mean - old.left_mean - old.left_mean @ change.float()
    return {"change": change, "shift": shift}
