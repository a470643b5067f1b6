"""A gallery's nearest crops or tracks, among those of some cameras and times."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lreid_plugins._utils import unknown
from lreid_plugins.data.readers.manifest_rows import clean_label
from lreid_plugins.data.readers.times import read_limit
from lreid_plugins.galleries.database import Gallery
from lreid_plugins.galleries.nearest import near_limits, nearest, nearest_tracks

log = logging.getLogger(__name__)

TRACKS_AT_ONCE = 2000


class Filters(NamedTuple):
    cameras: Sequence[str]
    after: object
    before: object


class Match(NamedTuple):
    path: Path | None
    """Of a track, its image that is nearest to the query. A live track has none."""
    distance: float
    camera: str | None = None
    tracklet: str | None = None
    person: str | None = None
    recording: str | None = None
    time: str | None = None
    track: str | None = None
    """As `gallery erase --track` takes it."""
    near: bool | None = None
    """Whether it is near enough to be the same person. None where there are too few to tell."""


class _Candidate(NamedTuple):
    distance: float
    track_id: int
    crop: int
    """Its place in the track."""


def find(
    store: Gallery, queries: Tensor, filters: Filters, top: int, by_track: bool
) -> list[list[Match]]:
    """For each query, nearest first."""
    where, values = _condition(store, filters)
    query = f"SELECT id, crops, vectors FROM tracks JOIN features ON id = track WHERE {where}"
    tracks = store.execute(f"{query} ORDER BY id", values)
    distance = store.fact("distance")
    best: list[list[_Candidate]] = [[] for _ in queries]
    count = 0
    sample = torch.empty(0)
    # A few at a time, since filling the memory with all would take longer than searching them.
    while some := tracks.fetchmany(TRACKS_AT_ONCE):
        ids, sizes, blobs = zip(*some, strict=True)
        features = torch.from_numpy(store.features(bytearray().join(blobs)))
        if by_track:
            distances, rows = nearest_tracks(queries, features, sizes, top, distance)
        else:
            distances, rows = nearest(queries, features, top, distance)
        starts = np.cumsum([0, *sizes])
        places = np.searchsorted(starts, rows.numpy(), side="right") - 1
        crops = rows.numpy() - starts[places]
        for n, kept in enumerate(best):
            more = map(
                _Candidate,
                distances[n].tolist(),
                np.take(ids, places[n]).tolist(),
                crops[n].tolist(),
            )
            kept[:] = sorted([*kept, *more])[:top]
        sample = sample if count else features
        count += len(ids)

    limits = near_limits(queries, sample, count, distance)
    return [
        [_match(store, found, limit) for found in kept]
        for kept, limit in zip(best, limits, strict=True)
    ]


def _match(store: Gallery, found: _Candidate, limit: float | None) -> Match:
    (track,) = store.tracks("id = ?", [found.track_id])
    files = store.files_of(track)
    return Match(
        path=files[found.crop] if files else None,
        distance=found.distance,
        camera=track.camera,
        tracklet=track.tracklet,
        person=track.person,
        recording=track.recording,
        time=track.time_text(store.crops(track.id)[found.crop].time) or None,
        track=str(track.name),
        near=None if limit is None else found.distance < limit,
    )


def _condition(store: Gallery, filters: Filters) -> tuple[str, list[Any]]:
    """A track counts if any part of it lies within the times."""
    clauses = ["1"]
    values = list[Any]()
    if filters.cameras:
        known = [camera for (camera,) in store.execute("SELECT DISTINCT camera FROM tracks")]
        values += map(clean_label, filters.cameras)
        strangers = [camera for camera in values if camera not in known]
        if strangers:
            raise unknown("camera", strangers[0], known)
        clauses.append(f"camera IN ({', '.join('?' for _ in values)})")
    limits = ("--after", filters.after, "end >= ?"), ("--before", filters.before, "start < ?")
    for flag, given, clause in limits:
        if given is not None:
            moment = read_limit(given, flag)
            store.check_comparable(moment, flag)
            clauses.append(clause)
            values.append(moment.seconds)
    untimed = store.tracks("start IS NULL") if len(values) > len(filters.cameras) else []
    if untimed:
        log.warning("%d tracks have no time, and are not searched.", len(untimed))
    return " AND ".join(clauses), values
