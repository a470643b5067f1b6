"""One person for each of a day's tracks, by average linkage (Sokal and Michener, 1958).

A first pass goes by appearance alone. Its people show how one person's looks vary, how long they
take between cameras, and how many of them each two cameras share. The second pass uses all that.
The constants were chosen on the validation scenes of benchmarks/people.py.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from lreid_plugins.tracks.sightings import (
    PAIRS_AT_ONCE,
    Floats,
    Indices,
    Sightings,
    counting_within,
    deviations,
    group_means,
    likeness,
    membership,
    unit,
)
from lreid_plugins.tracks.threshold import SAME_CAMERA, Thresholds
from lreid_plugins.tracks.transit import Transits

TIME_WEIGHT = 0.9
SHARING_WEIGHT, USUAL_SHARING = 3.0, 0.5
"""Cameras count against a link once they share that much less, in logarithms, than the best two."""
SHRINKAGE = 4.0
CANDIDATES = 30
HOPELESS = 1.5
"""A pair that lies so far below the threshold is not scored again."""
REPRESENTATIVES = 8
"""So many of a group's tracks stand for its times and cameras."""
BLOCK = 1 << 15

Adjustment = Callable[[Indices, Indices], Floats]
"""From pairs of tracks to what is added to their scores."""


class Grouping(NamedTuple):
    groups: Indices
    confidences: Floats
    """How far each track's best link, made or not, lies from the threshold, in deviations."""


def group_tracks(sightings: Sightings, groups: Indices, known: NDArray[np.bool_]) -> Grouping:
    """Join `groups`. Two that have `known` tracks stay apart, so that their ids hold."""
    if len(groups) < 2 or known.all():
        return Grouping(groups, np.zeros(len(groups)))
    appearance = sightings.appearance()
    cameras = sightings.cameras
    linkage = partial(
        _Linkage,
        threshold=Thresholds(sightings, appearance).within_the_day(),
        crops=sightings.crops,
        overlaps=sightings.overlaps(),
        known=known,
    )

    def by_camera(one: Indices, other: Indices) -> Floats:
        return -SAME_CAMERA * (cameras[one] == cameras[other])

    first_pass = linkage(appearance).joined(groups, by_camera)
    transits = Transits(sightings, *_pairs_within(first_pass))
    sharing = _sharing(first_pass, cameras)

    def by_camera_and_time(one: Indices, other: Indices) -> Floats:
        by_time = TIME_WEIGHT * transits.log_ratios(one, other)
        by_sharing = SHARING_WEIGHT * sharing[cameras[one], cameras[other]]
        return by_camera(one, other) + by_time + by_sharing

    second = linkage(_whitened(appearance, first_pass))
    joined = second.joined(groups, by_camera_and_time)
    return Grouping(joined, second.confidences(joined, by_camera_and_time))


def _pairs_within(groups: Indices) -> tuple[Indices, Indices]:
    """Each track with the next few of its group."""
    order = groups.argsort(kind="stable")
    pairs = [np.stack([order[:-step], order[step:]]) for step in range(1, CANDIDATES)]
    first, second = np.concatenate(pairs, axis=1)
    together = groups[first] == groups[second]
    return first[together], second[together]


def _sharing(groups: Indices, cameras: Indices) -> Floats:
    """Cameras × cameras: 0 for those that share people as usual, and below it for the others."""
    present = (membership(groups) @ membership(cameras).T > 0).astype(np.float32)
    shared = (present.T @ present).toarray()
    people = shared.diagonal()
    shares = (shared + 1) / (np.minimum(people[:, None], people) + 2)
    np.fill_diagonal(shares, 0)
    np.fill_diagonal(shares, shares.max() or 1)
    return np.minimum(np.log(shares / shares.max()) + USUAL_SHARING, 0)


def _whitened(appearance: Floats, groups: Indices) -> Floats:
    """With the ways in which one person's tracks differ damped."""
    means = membership(groups) @ appearance / np.bincount(groups)[:, None]
    residuals = appearance - means[groups]
    variances, directions = np.linalg.eigh(residuals.T @ residuals)
    scales = np.sqrt(variances.clip(0) + SHRINKAGE * variances.mean() + 1e-9)
    return unit(appearance @ (directions / scales)).astype(np.float32)


class _Linkage:
    def __init__(
        self,
        appearance: Floats,
        threshold: float,
        crops: Indices,
        overlaps: sparse.csr_array,
        known: NDArray[np.bool_],
    ) -> None:
        self.appearance, self.crops, self.known = appearance, crops, known
        self.overlapping = overlaps.nonzero()
        self.threshold = threshold
        asking = np.flatnonzero(~known)
        nearest = neighbours(appearance, asking)
        self.candidates = _distinct(asking.repeat(nearest.shape[1]), nearest.ravel())

    def joined(self, groups: Indices, adjustment: Adjustment) -> Indices:
        """In each round, the groups that are each other's best join."""
        first, second = (groups[tracks] for tracks in self.candidates)
        while True:
            first, second = self._allowed(groups, *_distinct(first, second))
            scores = self._scores(groups, first, second, adjustment)
            hopeful = int((scores > self.threshold - HOPELESS).sum())
            order = (-scores).argsort(kind="stable")[:hopeful]
            first, second, scores = first[order], second[order], scores[order]
            ranks = np.arange(len(order))
            best_rank = np.full(groups.max() + 1, len(order))
            for side in (first, second):
                np.minimum.at(best_rank, side, ranks)
            is_mutual = (best_rank[first] == ranks) & (best_rank[second] == ranks)
            joins = is_mutual & (scores > self.threshold)
            if not joins.any():
                return groups
            successor = np.arange(len(best_rank))
            successor[second[joins]] = first[joins]
            successor = np.unique(successor, return_inverse=True)[1]
            groups, first, second = successor[groups], successor[first], successor[second]

    def confidences(self, groups: Indices, adjustment: Adjustment) -> Floats:
        first, second = self.candidates
        scores = self._scores(np.arange(len(groups)), first, second, adjustment)
        is_alone = np.bincount(groups)[groups] == 1
        best = np.zeros(len(groups))
        for side in (first, second):
            counts = (groups[first] == groups[second]) | is_alone[side]
            np.maximum.at(best, side[counts], scores[counts])
        return np.where(is_alone, -1, 1) * (best - self.threshold)

    def _allowed(self, groups: Indices, first: Indices, second: Indices) -> tuple[Indices, Indices]:
        is_known = np.bincount(groups, self.known) > 0
        count = groups.max() + 1
        one, other = (groups[tracks] for tracks in self.overlapping)
        clash = np.isin(first * count + second, one * count + other)
        allowed = ~clash & ~(is_known[first] & is_known[second])
        return first[allowed], second[allowed]

    def _scores(
        self, groups: Indices, first: Indices, second: Indices, adjustment: Adjustment
    ) -> Floats:
        """Of each pair of groups: their likeness, and the mean adjustment of their tracks."""
        means = group_means(self.appearance, groups, self.crops)
        spreads = deviations(means, self.appearance)
        sizes = np.bincount(groups)
        members = groups.argsort(kind="stable")
        starts = sizes.cumsum() - sizes
        shown = sizes.clip(max=REPRESENTATIVES)

        def representative(group: Indices, number: Indices) -> Indices:
            return members[starts[group] + number * sizes[group] // shown[group]]

        scores = np.empty(len(first))
        for start in range(0, len(first), BLOCK):
            block = slice(start, start + BLOCK)
            one, other = first[block], second[block]
            products = np.einsum("ij,ij->i", means[one], means[other])
            scores[block] = likeness(products, spreads[one], spreads[other])
            counts = shown[one] * shown[other]
            pair = np.arange(len(one)).repeat(counts)
            mine, theirs = np.divmod(counting_within(counts), shown[other][pair])
            tracks = representative(one[pair], mine), representative(other[pair], theirs)
            scores[block] += np.bincount(pair, adjustment(*tracks)) / counts
        return scores


def neighbours(appearance: Floats, rows: Indices) -> Indices:
    """The places of the tracks that are nearest to some, apart from themselves."""
    everyone = torch.from_numpy(appearance)
    found = []
    for block in torch.from_numpy(rows).split(max(1, PAIRS_AT_ONCE // len(everyone))):
        cosines = (everyone[block] @ everyone.T).scatter_(1, block[:, None], -2)
        found.append(cosines.topk(min(CANDIDATES, len(everyone) - 1)).indices)
    return torch.cat(found).numpy()


def _distinct(first: Indices, second: Indices) -> tuple[Indices, Indices]:
    """Each pair of two different numbers once, with the lower one first."""
    lower = np.minimum(first, second)
    higher = np.maximum(first, second)
    count = higher.max(initial=0) + 1
    return np.divmod(np.unique((lower * count + higher)[lower != higher]), count)
