"""What a track site remembers of those who were erased, so that no import cuts them out again.

It holds each footage's digest and the erased boxes by frame. With the footage, those still point
at a person.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lreid_plugins.data.readers.trackers.source import Boxes
from lreid_plugins.store.records import Stored, StoredFile

AT_A_KNOWN_FRAME, BETWEEN_KNOWN_FRAMES, THE_SAME_BOX = 0.5, 0.3, 0.7
"""Least overlaps, as intersection over union, at which a box is taken to show an erased person."""


class ErasedFootage(Stored):
    whole: bool = False
    """All of it was too old to keep, so no boxes are needed."""
    paths: list[list[list[int]]] = Field(default_factory=list)
    """For each track, rows of a frame from 1, and the left, top, width and height."""
    tracklets: list[str] = Field(default_factory=list)
    """Of tracks whose import had not recorded their boxes."""


class SiteMemory(StoredFile):
    erased: dict[str, ErasedFootage] = Field(default_factory=dict)
    """By the footage's digest."""
    replaced: list[list[str]] = Field(default_factory=list)
    """The camera and the name of each recording that an import has replaced."""


def shows_erased(boxes: Boxes, erased: ErasedFootage) -> NDArray[np.bool_]:
    """For each box, whether it must not be cut out.

    A track that follows an erased person goes as a whole, since it shows them before and after too.
    """
    if erased.whole:
        return np.ones(len(boxes), bool)
    found = np.isin(boxes["track"].astype(str), erased.tracklets)
    for path in erased.paths:
        found |= _follows(boxes, path)
    return found


def _follows(boxes: Boxes, path: Sequence[Sequence[int]]) -> NDArray[np.bool_]:
    known = np.array(sorted(map(tuple, path)), float)
    frames = known[:, 0] - 1
    corners = np.c_[known[:, 1:3], known[:, 1:3] + known[:, 3:]]
    during = np.flatnonzero((boxes["frame"] >= frames[0]) & (boxes["frame"] <= frames[-1]))
    near = boxes[during]
    expected = np.stack([np.interp(near["frame"], frames, side) for side in corners.T], 1)
    overlaps = _overlaps(near["corners"], expected)

    # In each frame, only one box can be that person's.
    best = np.zeros(int(frames[-1]) + 1)
    np.maximum.at(best, near["frame"], overlaps)
    is_known = np.isin(near["frame"], frames)
    least = np.where(is_known, AT_A_KNOWN_FRAME, BETWEEN_KNOWN_FRAMES)
    hits = (overlaps >= least) & (overlaps == best[near["frame"]])

    found = np.zeros(len(boxes), bool)
    found[during[overlaps >= THE_SAME_BOX]] = True
    for track in np.unique(near["track"][hits]):
        of_track = near["track"] == track
        evidence = of_track & is_known if (of_track & is_known).any() else of_track
        # The erased track may itself have jumped between people, so a third is enough.
        if hits[evidence].mean() >= 1 / 3:
            found |= boxes["track"] == track
    return found


def _overlaps(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    shared = sides.clip(0).prod(1)
    areas = sum((box[:, 2:] - box[:, :2]).prod(1) for box in (first, second))
    return shared / (areas - shared)
