"""How long people take from one camera to another, learned from pairs of tracks that look alike.

It needs no common clock: each two cameras' most usual difference is taken as their zero.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from lreid_plugins.tracks.sightings import Floats, Indices, Sightings, members_of

BORDERS = 2 * np.sinh(np.linspace(-16, 16, 128))
"""In seconds: fine around zero, and ever coarser up to some months."""
SMOOTHING = 1.5
"""In bins."""
PRIOR_PAIRS = 5
"""So many pairs at random times are added, so that a few matches say little."""
LEAST_RATIO = 0.2
"""People do come back at odd times."""
SAMPLE = 200
USUAL_WITHIN = 30
"""Seconds."""


class Transits:
    def __init__(self, sightings: Sightings, first: Indices, second: Indices) -> None:
        """`first` and `second` are pairs of tracks that are probably one person."""
        self._cameras = sightings.cameras
        self._times = sightings.times.mean(1)
        self._count = int(self._cameras.max()) + 1
        camera_pairs, differences = self._differences(first, second)
        timed = np.isfinite(differences)
        learned, rows = np.unique(camera_pairs[timed], return_inverse=True)
        # Row 0 is for cameras of which nothing is known.
        self._row_of = np.zeros(self._count**2, np.int32)
        self._row_of[learned] = np.arange(1, len(learned) + 1)
        self._zeros = np.zeros(len(learned) + 1)
        self._log_ratios = np.zeros((len(learned) + 1, len(BORDERS) + 1), np.float32)

        clocks = [np.sort(self._times[members]) for members in members_of(self._cameras)]
        clocks = [times[np.isfinite(times)] for times in clocks]
        differences = differences[timed]
        for row, (pair, members) in enumerate(zip(learned, members_of(rows), strict=False), 1):
            one, other = divmod(pair, self._count)
            matched = differences[members]
            if one == other:
                matched = np.concatenate([matched, -matched])
            else:
                self._zeros[row] = _most_usual(matched)
            strangers = _share_in_bins(clocks[one] + self._zeros[row], clocks[other])
            self._log_ratios[row] = _log_ratios(matched - self._zeros[row], strangers)

    def log_ratios(self, first: Indices, second: Indices) -> Floats:
        """How much likelier each pair's times are for one person than for two."""
        camera_pairs, differences = self._differences(first, second)
        rows = np.where(np.isfinite(differences), self._row_of[camera_pairs], 0)
        return self._log_ratios[rows, np.searchsorted(BORDERS, differences - self._zeros[rows])]

    def _differences(self, first: Indices, second: Indices) -> tuple[Indices, Floats]:
        """A number for each pair's two cameras, and the time from the lower one's track."""
        one, other = self._cameras[first], self._cameras[second]
        pairs = np.minimum(one, other) * self._count + np.maximum(one, other)
        differences = self._times[second] - self._times[first]
        return pairs, np.where(one > other, -differences, differences)


def _most_usual(differences: Floats) -> float:
    ordered = np.sort(differences)
    ends = np.searchsorted(ordered, ordered + USUAL_WITHIN)
    start = int((ends - np.arange(len(ordered))).argmax())
    return float(np.median(ordered[start : ends[start]]))


def _share_in_bins(earlier: Floats, later: Floats) -> Floats:
    """Of the differences between all of one camera's times and all of another's."""
    sample = earlier[:: max(1, len(earlier) // SAMPLE)]
    below = np.searchsorted(later, sample[:, None] + BORDERS).mean(0) / len(later)
    return np.diff(below, prepend=0, append=1)


def _log_ratios(matched: Floats, strangers: Floats) -> Floats:
    counts = np.bincount(np.searchsorted(BORDERS, matched), minlength=len(strangers))
    counts, strangers = gaussian_filter1d([counts.astype(float), strangers], SMOOTHING)
    # A pair must not vouch for itself.
    others = (counts - 1 / (SMOOTHING * np.sqrt(2 * np.pi))).clip(0)
    ratios = (others / strangers.clip(1e-6) + PRIOR_PAIRS) / (others.sum() + PRIOR_PAIRS)
    return np.log(ratios.clip(LEAST_RATIO))
