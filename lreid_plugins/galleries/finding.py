"""A gallery's nearest crops or tracks, among those of some cameras and times."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins._utils import unknown
from lreid_plugins.data.readers.manifest_rows import clean_label
from lreid_plugins.data.readers.times import read_moment
from lreid_plugins.evaluation.distances import pairwise_distances
from lreid_plugins.galleries.database import Crop, Gallery, Track
from lreid_plugins.galleries.nearest import nearest

log = logging.getLogger(__name__)

TRACKS_AT_ONCE = 2000


class Filters(NamedTuple):
    cameras: Sequence[str]
    after: object
    before: object


class Found(NamedTuple):
    distance: float
    track: Track
    crop: Crop


class _Match(NamedTuple):
    distance: float
    track_id: int
    crop: int
    """Its place in the track."""


def find(
    store: Gallery, queries: Tensor, filters: Filters, top: int, by_track: bool
) -> list[list[Found]]:
    """For each query, nearest first. A track is shown by its crop that is nearest."""
    where, values = _condition(store, filters)
    query = f"SELECT id, crops, vectors FROM tracks JOIN features ON id = track WHERE {where}"
    tracks = store.execute(f"{query} ORDER BY id", values)
    best: list[list[_Match]] = [[] for _ in queries]
    # A few at a time, since filling the memory with all would take longer than searching them.
    while some := tracks.fetchmany(TRACKS_AT_ONCE):
        for kept, more in zip(best, _matches(store, some, queries, top, by_track), strict=True):
            kept[:] = sorted([*kept, *more])[:top]

    def found(match: _Match) -> Found:
        (track,) = store.tracks("id = ?", [match.track_id])
        return Found(match.distance, track, store.crops(track.id)[match.crop])

    return [list(map(found, kept)) for kept in best]


def _matches(
    store: Gallery, tracks: Sequence[Any], queries: Tensor, top: int, by_track: bool
) -> list[list[_Match]]:
    ids, sizes, blobs = zip(*tracks, strict=True)
    features = torch.from_numpy(store.features(bytearray().join(blobs)))
    starts, distance = np.cumsum([0, *sizes]), store.fact("distance")

    def match(query: Tensor, how_far: float, row: int) -> _Match:
        if by_track:
            own = features[starts[row] : starts[row + 1]]
            crop = int(pairwise_distances(query[None], own, distance).argmin())
            return _Match(how_far, ids[row], crop)
        place = int(np.searchsorted(starts, row, side="right")) - 1
        return _Match(how_far, ids[place], int(row - starts[place]))

    candidates = features
    if by_track:
        rows = F.normalize(features) if distance == "cosine" else features
        candidates = torch.segment_reduce(rows, "mean", lengths=torch.tensor(sizes))
    distances, places = (part.tolist() for part in nearest(queries, candidates, top, distance))
    return [
        [match(query, *pair) for pair in zip(distances[n], places[n], strict=True)]
        for n, query in enumerate(queries)
    ]


def _condition(store: Gallery, filters: Filters) -> tuple[str, list[Any]]:
    """A track counts if any part of it lies within the times."""
    clauses, values = ["1"], list[Any]()
    if filters.cameras:
        known = [camera for (camera,) in store.execute("SELECT DISTINCT camera FROM tracks")]
        values += map(clean_label, filters.cameras)
        for camera in set(values) - set(known):
            raise unknown("camera", camera, known)
        clauses.append(f"camera IN ({', '.join('?' for _ in values)})")
    limits = ("--after", filters.after, "end >= ?"), ("--before", filters.before, "start < ?")
    for flag, given, clause in limits:
        if given is not None:
            store.check_comparable(moment := read_moment(given, flag), flag)
            clauses.append(clause)
            values.append(moment.seconds)
    if len(values) > len(filters.cameras) and (untimed := store.tracks("start IS NULL")):
        log.warning("%d tracks have no time, and are not searched.", len(untimed))
    return " AND ".join(clauses), values
