"""Writing a gallery's tracks: new ones, further crops, corrected times, and removals."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError, digest
from lreid_plugins.data.readers.times import Moment
from lreid_plugins.galleries.database import Gallery
from lreid_plugins.galleries.schema import PADDING, Track
from lreid_plugins.tracks.site import TrackName


class NewCrop(NamedTuple):
    path: str
    """From the manifest's folder. Empty for a live crop."""
    digest: str
    moment: Moment | None
    frame: int | None
    box: str


class Vectors(NamedTuple):
    """A row for each crop."""

    features: NDArray[np.float32]
    descriptors: NDArray[np.float16] | None
    fingerprint: str

    def rows(self, places: Sequence[int]) -> "Vectors":
        chosen = np.array(places, int)
        descriptors = None if self.descriptors is None else self.descriptors[chosen]
        return Vectors(self.features[chosen], descriptors, self.fingerprint)


def new_track(store: Gallery, name: TrackName, site: str, manifest: int | None) -> Track:
    insert = (
        "INSERT INTO tracks (camera, recording, tracklet, crops, site, manifest) "
        "VALUES (?, ?, ?, 0, ?, ?)"
    )
    return store.tracks("id = ?", [store.execute(insert, (*name, site, manifest)).lastrowid])[0]


def can_grow(store: Gallery, track: Track, fingerprint: str) -> bool:
    """A track's originals are all of one model, so that an upgrade can carry them together."""
    stored = store.column("SELECT fingerprint FROM originals WHERE track = ?", [track.id])
    return stored in ([], [fingerprint])


def append_crops(store: Gallery, track: Track, crops: Sequence[NewCrop], vectors: Vectors) -> None:
    store.note(width=vectors.features.shape[1], has_descriptors=vectors.descriptors is not None)
    originals = vectors.features if vectors.descriptors is None else vectors.descriptors
    for table, rows in (("features", vectors.features), ("originals", originals)):
        earlier = store.column(f"SELECT vectors FROM {table} WHERE track = ?", [track.id])
        write_vectors(
            store, table, track.id, vectors.fingerprint, b"".join([*earlier, rows.tobytes()])
        )
    listed = [
        (track.id, place, crop.path, crop.digest, crop.moment and crop.moment.seconds, crop.box)
        for place, crop in enumerate(crops, start=track.crops)
    ]
    store.execute_many("INSERT INTO crops VALUES (?, ?, ?, ?, ?, ?)", listed)
    store.execute_many("REPLACE INTO digests VALUES (?, ?)", [(c.digest, track.id) for c in crops])
    store.execute("UPDATE tracks SET crops = crops + ? WHERE id = ?", (len(crops), track.id))
    extend_span(store, track, crops)


def write_vectors(store: Gallery, table: str, track: int, fingerprint: str, blob: bytes) -> None:
    store.execute(f"REPLACE INTO {table} VALUES (?, ?, {PADDING}, ?)", (track, fingerprint, blob))


def extend_span(store: Gallery, track: Track, crops: Sequence[NewCrop]) -> None:
    """Its times and frames then take in those of these crops."""
    moments = [crop.moment for crop in crops if crop.moment]
    if track.start is not None and track.end is not None:
        moments += [Moment(track.start, track.utc_offset), Moment(track.end, track.utc_offset)]
    frames = [crop.frame for crop in crops] + [track.first_frame, track.last_frame]
    known = [frame for frame in frames if frame is not None]
    update = "UPDATE tracks SET first_frame = ?, last_frame = ? WHERE id = ?"
    store.execute(update, (min(known, default=None), max(known, default=None), track.id))
    set_times(store, track, moments)


def set_times(store: Gallery, track: Track, moments: Sequence[Moment]) -> None:
    day = track.day
    if moments:
        first, last = (pick(moments, key=lambda moment: moment.seconds) for pick in (min, max))
        day = first.day
        update = "UPDATE tracks SET start = ?, end = ?, utc_offset = ?, day = ? WHERE id = ?"
        store.execute(update, (first.seconds, last.seconds, first.utc_offset, day, track.id))
    if track.crops and day != track.day:
        # A guess from among another day's tracks, or those without a date, must not tie days
        # together.
        store.execute("UPDATE tracks SET settled = 0 WHERE id = ?", [track.id])
        store.mark_day(track.site, track.day)
    store.mark_day(track.site, day)


def remove_tracks(store: Gallery, tracks: Collection[Track], for_good: bool) -> None:
    """For good, a digest of each crop and of each track's name stays, so that neither returns."""
    for track in tracks:
        digests = [(crop.digest, track.id) for crop in store.crops(track.id)]
        change = "UPDATE digests SET track = NULL" if for_good else "DELETE FROM digests"
        store.execute_many(f"{change} WHERE digest = ? AND track = ?", digests)
        for table in ("crops", "features", "originals"):
            store.execute(f"DELETE FROM {table} WHERE track = ?", [track.id])
        store.execute("DELETE FROM tracks WHERE id = ?", [track.id])
        if for_good:
            store.execute("REPLACE INTO erased_tracks VALUES (?)", [digest(*track.name)])
        else:
            store.mark_day(track.site, track.day)


def was_erased(store: Gallery, name: TrackName) -> bool:
    return bool(store.column("SELECT 1 FROM erased_tracks WHERE digest = ?", [digest(*name)]))


def site_for(store: Gallery, camera: str, stated: str | None) -> str:
    """A camera stays at its site, unless the user names another."""
    if stated is not None:
        return stated
    sites = store.column("SELECT DISTINCT site FROM tracks WHERE camera = ?", [camera])
    if len(sites) > 1:
        raise UserError(
            f"In {store.path}, the sites {' and '.join(map(repr, sorted(sites)))} each have a "
            f"camera {camera}. Say which this is, with --site."
        )
    return sites[0] if sites else ""


def check_is_one_kind_of_time(store: Gallery | None, moments: Sequence[Moment], where: str) -> None:
    """Otherwise no limit of age would reach them all."""
    kinds = {moment.utc_offset is None: moment for moment in moments}
    if len(kinds) > 1:
        raise UserError(
            f"{where} has dates, such as {kinds[False]}, beside a camera's own seconds, such as "
            f"{kinds[True]}. Write all times in one way."
        )
    if store and moments:
        store.check_comparable(moments[0], f"the times of {where}")
