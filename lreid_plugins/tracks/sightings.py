"""Tracks as the grouping sees them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lreid_plugins.evaluation.camera_means import subtract_camera_means

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]

CAMERA_PRIOR = 20
"""A camera's mean is shrunk as if it also had so many average tracks: a few are those people."""
STRAY = 0.5
"""A crop shows somebody else if it is less than this share as like the others as they are."""
MOST_AT_ONCE = 300
"""Tracks that one camera can show. It bounds the pairs of those that overlap."""
PAIRS_AT_ONCE = 1 << 24


class Sightings(NamedTuple):
    """One row for each track."""

    features: Floats
    cameras: Indices
    recordings: Indices
    """Numbered across all cameras."""
    times: Floats
    """Start and end in seconds, on the camera's own clock. NaN if they are unknown."""
    frames: Floats
    """First and last, within the recording. NaN if they are unknown."""
    crops: Indices

    def appearance(self) -> Floats:
        """Unit vectors, less each camera's mean, with the commonest variations damped."""
        centred = self.features - self.features.sum(0) / (len(self.features) + CAMERA_PRIOR)
        subtract_camera_means(centred, self.cameras, CAMERA_PRIOR)
        centred = unit(centred)
        variances, directions = np.linalg.eigh(centred.T @ centred)
        typical = (variances**2).sum() / max(variances.sum(), 1e-12)
        return unit(centred @ (directions / np.sqrt(variances.clip(0) + typical + 1e-12)))

    def overlaps(self) -> sparse.csr_array:
        """Tracks × tracks: those that one camera shows at once, and so are different people.

        One that ends in the very frame in which the next begins may have been handed over.
        """
        pairs = [np.empty((2, 0), int)]
        for clocks, spans in ((self.cameras, self.times), (self.recordings, self.frames)):
            for members in members_of(clocks):
                timed = members[np.isfinite(spans[members, 0])]
                timed = timed[np.lexsort(spans[timed].T[::-1])]
                starts, ends = spans[timed].T
                places = np.arange(len(timed))
                later = (np.searchsorted(starts, ends) - places - 1).clip(0, MOST_AT_ONCE)
                first = places.repeat(later)
                pairs.append(timed[np.stack([first, first + 1 + counting_within(later)])])
        first, second = np.concatenate(pairs, axis=1)
        shape = len(self.cameras), len(self.cameras)
        matrix = sparse.csr_array((np.ones(len(first)), (first, second)), shape)
        return matrix + matrix.T


def track_mean(features: Floats) -> Floats:
    """Of its crops at unit length. A tracker that jumps to someone else leaves a stray one."""
    rows = unit(features)
    count = len(features)
    if count > 2:
        to_others = rows @ rows.sum(0) - 1
        worst = int(to_others.argmin())
        among_rest = (to_others.sum() - 2 * to_others[worst]) / ((count - 1) * (count - 2))
        if to_others[worst] / (count - 1) < STRAY * among_rest:
            return track_mean(np.delete(features, worst, 0))
    return rows.mean(0)


def unit(rows: Floats) -> Floats:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def members_of(groups: Indices) -> list[Indices]:
    """For each group's number, the places that have it."""
    return np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])


def counting_within(sizes: Indices) -> Indices:
    """0, 1, ... up to each size in turn."""
    return np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)


def membership(groups: Indices) -> sparse.csr_array:
    """Groups × tracks, with a 1 for each member."""
    places = np.arange(len(groups))
    return sparse.csr_array((np.ones(len(groups), np.float32), (groups, places)))


def group_means(appearance: Floats, groups: Indices, crops: Indices) -> Floats:
    """A track counts by the root of its crops, since they are alike."""
    weights = np.sqrt(crops, dtype=np.float32)
    sums = membership(groups) @ (appearance * weights[:, None])
    return (sums / np.bincount(groups, weights).clip(1e-12)[:, None]).astype(np.float32)


def deviations(means: Floats, appearance: Floats) -> Floats:
    """How much each mean's products with all the tracks vary. It is large for a common look."""
    centred = appearance - appearance.mean(0)
    variances = ((means @ (centred.T @ centred / len(centred))) * means).sum(1)
    # A few tracks cannot show it, and nothing varies less than random directions do.
    least = (means**2).sum(1) / means.shape[1]
    return np.sqrt(np.maximum(variances, least)).clip(1e-6)


def likeness(products: Floats, one: Floats, other: Floats) -> Floats:
    """Two groups' mean cosine, in units of their `deviations`."""
    return np.arctanh(products.clip(-0.99, 0.99)) / np.sqrt(one * other)


def likenesses(first: Floats, second: Floats, appearance: Floats) -> Floats:
    """From each mean of `first` to each of `second`."""
    spreads = deviations(first, appearance)[:, None], deviations(second, appearance)
    return likeness(first @ second.T, *spreads)


def likenesses_to_people(
    tracks: Floats, known: Floats, people: Indices, crops: Indices, appearance: Floats
) -> Floats:
    """Tracks × people: half by each person's mean, and half by their most alike `known` track.

    The mean alone would miss someone who is seen from a side that few of their tracks show.
    """
    to_means = likenesses(tracks, group_means(known, people, crops), appearance)
    by_person = known[people.argsort(kind="stable")]
    sizes = np.bincount(people)
    blocks = np.array_split(tracks, len(tracks) * len(known) // PAIRS_AT_ONCE + 1)
    to_nearest = [
        np.maximum.reduceat(likenesses(block, by_person, appearance), sizes.cumsum() - sizes, 1)
        for block in blocks
    ]
    return (to_means + np.concatenate(to_nearest)) / 2
