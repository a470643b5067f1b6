"""One person for each track, by average linkage (Sokal and Michener, 1958).

Two tracks' score is their cosine, corrected for hubs. It rises or falls with their times, and
falls where their recordings seem to share nobody. Groups join while their mean score is above that
which the nearest of so many strangers would reach.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lreid_plugins._utils import UserError
from lreid_plugins.tracks import sharing
from lreid_plugins.tracks.sightings import (
    Floats,
    Indices,
    Sightings,
    counting_within,
    membership,
    unit,
)
from lreid_plugins.tracks.transit import Transits

CANDIDATES = 30
HUB_NEIGHBOURS = 10
TIME_WEIGHT = 0.4
DOUBT_WEIGHT = 1.5
"""Both are in deviations of strangers' cosines."""
LEAST_STRANGERS = 50
USUAL_TAIL = 3.3
"""The 99th percentile of strangers' cosines, in deviations, up to which the threshold holds."""
SAMPLE = 2000
REPRESENTATIVES = 12
"""So many of a group's tracks stand for its times and recordings."""
RECENT = 10_000
"""So many of the tracks that have a person already help to learn the transit times."""
MAX_RECORDINGS = 5_000
BLOCK = 1 << 15

Adjustment = Callable[[Indices, Indices], Floats]
"""From pairs of tracks to what is added to their scores."""


class Grouping(NamedTuple):
    groups: Indices
    confidences: Floats
    """How far each track's best link, made or not, lies from the threshold, in deviations."""


def group_tracks(sightings: Sightings, groups: Indices, known: NDArray[np.bool_]) -> Grouping:
    """Join `groups`. Two that have `known` tracks stay apart, so that their ids hold."""
    recordings = sightings.recordings
    if recordings.max() >= MAX_RECORDINGS:
        raise UserError(f"The limit is {MAX_RECORDINGS:,} recordings. Erase the older ones.")
    if len(groups) < 2:
        return Grouping(groups, np.zeros(len(groups)))
    asking = np.union1d(np.flatnonzero(~known), np.flatnonzero(known)[-RECENT:])
    linkage = _Linkage(sightings, asking, known)
    first, second = linkage.candidates

    # Each recording's people on their own, since a broken track would count as several.
    start = np.unique(groups * MAX_RECORDINGS + recordings, return_inverse=True)[1]
    local = linkage.joined(start, among=recordings[first] == recordings[second])
    homes = recordings[np.unique(local, return_index=True)[1]]
    people = unit(membership(local) @ linkage.appearance)
    doubts = sharing.doubts(people, homes, np.unique(recordings[asking]))

    def by_recordings(one: Indices, other: Indices) -> Floats:
        return -DOUBT_WEIGHT * linkage.deviation * doubts[recordings[one], recordings[other]]

    linkage.allow_for_lookalikes(linkage.joined(groups, by_recordings))
    joined = linkage.joined(groups, by_recordings)
    adjustment: Adjustment = by_recordings
    if np.isfinite(sightings.times).any():
        matched = joined[first] == joined[second]
        transits = Transits(sightings, first[matched], second[matched])

        def with_times(one: Indices, other: Indices) -> Floats:
            by_time = TIME_WEIGHT * linkage.deviation * transits.log_ratios(one, other)
            return by_recordings(one, other) + by_time

        joined, adjustment = linkage.joined(groups, with_times), with_times
    return Grouping(joined, linkage.confidences(joined, adjustment))


class _Linkage:
    def __init__(self, sightings: Sightings, asking: Indices, known: NDArray[np.bool_]) -> None:
        self.appearance, self.known = sightings.appearance(), known
        self.overlaps = sightings.overlaps()
        self.deviation = _deviation_of_strangers(self.appearance)
        # The largest of n normal values is about √(2 ln n).
        self.nearest_stranger = np.sqrt(2 * np.log(max(len(known), LEAST_STRANGERS)))
        self.threshold = np.tanh(self.nearest_stranger * self.deviation)

        neighbours = _neighbours(self.appearance, asking)[1]
        self.candidates = _distinct(asking.repeat(neighbours.shape[1]), neighbours.ravel())
        involved = np.union1d(*self.candidates)
        crowding = _neighbours(self.appearance, involved)[0][:, :HUB_NEIGHBOURS].mean(1)
        self.hubness = np.zeros(len(known))
        self.hubness[involved] = (crowding - crowding.mean()) / 2

    def allow_for_lookalikes(self, groups: Indices) -> None:
        """Raise the threshold where strangers' cosines have a long upper tail.

        A trained network brings like-dressed people closer than the lower half lets one expect.
        `groups` is a first guess at who is a stranger to whom.
        """
        every = max(1, len(groups) // SAMPLE)
        sample, own = self.appearance[::every], groups[::every]
        cosines = (sample @ sample.T)[own[:, None] != own]
        if len(cosines):
            tail = np.arctanh(np.quantile(cosines, 0.99).clip(-0.99, 0.99)) / USUAL_TAIL
            self.threshold = np.tanh(self.nearest_stranger * max(self.deviation, tail))

    def joined(
        self,
        groups: Indices,
        adjustment: Adjustment | None = None,
        among: NDArray[np.bool_] | slice = slice(None),
    ) -> Indices:
        """In each round, the groups that are each other's best join. That is the greedy order."""
        first, second = (groups[tracks[among]] for tracks in self.candidates)
        while True:
            first, second = self._allowed(groups, *_distinct(first, second))
            scores = self._scores(groups, first, second, adjustment)
            # A pair that is dropped here could only come back through a better pair.
            order = (-scores).argsort(kind="stable")[: int((scores > self.threshold).sum())]
            if not len(order):
                return groups
            first, second = first[order], second[order]
            ranks, best_rank = np.arange(len(order)), np.full(groups.max() + 1, len(order))
            for side in (first, second):
                np.minimum.at(best_rank, side, ranks)
            mutual = (best_rank[first] == ranks) & (best_rank[second] == ranks)
            successor = np.arange(len(best_rank))
            successor[second[mutual]] = first[mutual]
            successor = np.unique(successor, return_inverse=True)[1]
            groups, first, second = successor[groups], successor[first], successor[second]

    def confidences(self, groups: Indices, adjustment: Adjustment) -> Floats:
        first, second = self.candidates
        scores = self._scores(np.arange(len(groups)), first, second, adjustment)
        is_alone = np.bincount(groups)[groups] == 1
        best = np.full(len(groups), -1.0)
        for side in (first, second):
            counts = (groups[first] == groups[second]) | is_alone[side]
            np.maximum.at(best, side[counts], scores[counts])
        return np.where(is_alone, -1, 1) * (best - self.threshold) / self.deviation

    def _allowed(self, groups: Indices, first: Indices, second: Indices) -> tuple[Indices, Indices]:
        is_known, count = np.bincount(groups, self.known) > 0, groups.max() + 1
        one, other = (groups[tracks] for tracks in self.overlaps.nonzero())
        clash = np.isin(first * count + second, one * count + other)
        allowed = ~clash & ~(is_known[first] & is_known[second])
        return first[allowed], second[allowed]

    def _scores(
        self, groups: Indices, first: Indices, second: Indices, adjustment: Adjustment | None
    ) -> Floats:
        """Of each pair of groups: the mean over all pairs of their tracks."""
        sizes = np.bincount(groups)
        means = (membership(groups) @ self.appearance) / sizes[:, None].astype(np.float32)
        hubness = np.bincount(groups, self.hubness) / sizes
        members, starts = groups.argsort(kind="stable"), sizes.cumsum() - sizes
        shown = sizes.clip(max=REPRESENTATIVES)

        def representative(group: Indices, number: Indices) -> Indices:
            return members[starts[group] + number * sizes[group] // shown[group]]

        scores = -hubness[first] - hubness[second]
        for start in range(0, len(first), BLOCK):
            block = slice(start, start + BLOCK)
            one, other = first[block], second[block]
            scores[block] += np.einsum("ij,ij->i", means[one], means[other])
            if adjustment:
                counts = shown[one] * shown[other]
                pair = np.arange(len(one)).repeat(counts)
                mine, theirs = np.divmod(counting_within(counts), shown[other][pair])
                tracks = representative(one[pair], mine), representative(other[pair], theirs)
                scores[block] += np.bincount(pair, adjustment(*tracks)) / counts
        return scores


def _deviation_of_strangers(appearance: Floats) -> float:
    """From the lower half of the cosines, where one person's pairs are not."""
    sample = appearance[:: max(1, len(appearance) // SAMPLE)]
    cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    low, middle = np.arctanh(np.quantile(cosines, [0.16, 0.5]).clip(-0.99, 0.99))
    return float(max(middle - low, appearance.shape[1] ** -0.5))


def _neighbours(appearance: Floats, rows: Indices) -> tuple[Floats, Indices]:
    """The cosines and the places of the tracks that are nearest to some, apart from themselves."""
    everyone, found = torch.from_numpy(appearance), []
    for block in torch.from_numpy(rows).split(max(1, (1 << 24) // len(everyone))):
        cosines = (everyone[block] @ everyone.T).scatter_(1, block[:, None], -2)
        found.append(cosines.topk(min(CANDIDATES, len(everyone) - 1)))
    values, places = (torch.cat(part).numpy() for part in zip(*found, strict=True))
    return values, places


def _distinct(first: Indices, second: Indices) -> tuple[Indices, Indices]:
    """Each pair of two different numbers once, with the lower one first."""
    lower, higher = np.minimum(first, second), np.maximum(first, second)
    count = higher.max(initial=0) + 1
    return np.divmod(np.unique((lower * count + higher)[lower != higher]), count)
