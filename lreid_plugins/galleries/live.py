"""An open gallery that takes running tracks from a tracker, as arrays."""

import threading
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.data.readers.links import MODEL_LABELLED, NO_PERSON
from lreid_plugins.data.readers.manifest_rows import clean_label
from lreid_plugins.data.readers.times import read_moment
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.galleries import storing
from lreid_plugins.galleries.database import Gallery, connect, sightings_of, transaction
from lreid_plugins.galleries.days import is_fixed, new_person, note_merged, regulars
from lreid_plugins.galleries.finding import Filters, Match, find
from lreid_plugins.galleries.schema import Track
from lreid_plugins.galleries.search import embed_queries
from lreid_plugins.inference.embedder import Channels, ModelLike, as_embedder
from lreid_plugins.store.outputs import check_output
from lreid_plugins.tracks.sightings import Floats, likenesses_to_people
from lreid_plugins.tracks.site import TrackName
from lreid_plugins.tracks.threshold import SAME_CAMERA, Thresholds

MOST_CROPS = 32
"""Of a live track. Later ones only move its end."""


class _Day(NamedTuple):
    """The tracks that a new one is compared with, and their means, by their ids."""

    key: tuple[str, str, int]
    tracks: dict[int, Track]
    means: dict[int, Floats]


class LiveGallery:
    """A gallery that stays open, and gives each running track a provisional person.

    `find_people` later groups the day as a whole, which mends many of those guesses. Use it in a
    `with` block, or `close` it. Threads may share it.

    Args:
        gallery: its file, which is made if it does not exist.
        model: a run, a model's folder, a hub id, or an `Embedder`. It must be the gallery's.
        site_name: the place whose cameras share people. Default: the one that each camera has.
        recording: sets these tracks apart from a tracker's earlier ones, which had the same
            numbers. Default: by the time of opening.
    """

    def __init__(
        self,
        gallery: PathLike,
        model: ModelLike,
        *,
        site_name: str | None = None,
        recording: str | None = None,
    ) -> None:
        self.path = expanded(gallery)
        self.embedder = as_embedder(model)
        self.recording = clean_label(recording or f"live-{datetime.now():%Y%m%d-%H%M%S-%f}")
        self._site_name = site_name and clean_label(site_name)
        self._sites: dict[str, str] = {}
        self._day: _Day | None = None
        self._lock = threading.Lock()
        check_output(self.path, overwrite=True)
        self._connection = connect(self.path, creates=True)
        with transaction(self.path, self._connection, writes=False) as store:
            store.check_model(self.embedder)

    def add(
        self,
        crops: Any,
        camera: str,
        tracklet: str | int,
        times: Sequence[object],
        *,
        channels: Channels | None = None,
    ) -> str | None:
        """Store further crops of a track. Returns its person, or None if it was erased.

        Args:
            crops: a list of images, as `Embedder.embed` takes them. Only their vectors are kept.
            camera: its name.
            tracklet: the tracker's id. Under the same one, the track grows.
            times: one for each crop: a datetime, a text, or seconds as from `time.time()`.
            channels: of arrays: "rgb", or "bgr" as OpenCV has them.
        """
        if not len(crops) or len(crops) != len(times):
            raise UserError(
                f"Give some crops and a time for each, not {len(crops)} and {len(times)}."
            )
        name = TrackName(clean_label(str(camera)), self.recording, clean_label(str(tracklet)))
        moments = [read_moment(time, "times") for time in times]
        vectors = self._vectors(crops, channels)
        new = [
            storing.NewCrop("", content_digest(repr((name, moment)).encode()), moment, None, "")
            for moment in moments
        ]
        with self._lock:
            try:
                with transaction(self.path, self._connection, writes=True) as store:
                    return self._stored(store, name, new, vectors)
            except BaseException:
                self._day = None  # It may hold what was rolled back.
                raise

    def search(
        self, query: Any, *, top: int = 10, channels: Channels | None = None
    ) -> dict[Any, list[Match]]:
        """Each `query` image's `top` nearest tracks. Arrays need their `channels`."""
        keys, features = embed_queries(self.embedder, query, channels)
        with self._lock, transaction(self.path, self._connection, writes=False) as store:
            store.check_model(self.embedder)
            found = find(store, features, Filters((), None, None), top, by_track=True)
        return dict(zip(keys, found, strict=True))

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _vectors(self, crops: Any, channels: Channels | None) -> storing.Vectors:
        descriptors = self.embedder.descriptors(crops, channels)
        features = self.embedder.features_of(descriptors).numpy()
        has_metric = self.embedder.module.metric is not None
        lasting = descriptors.half().cpu().numpy() if has_metric else None
        return storing.Vectors(features, lasting, self.embedder.fingerprint)

    def _stored(
        self,
        store: Gallery,
        name: TrackName,
        crops: list[storing.NewCrop],
        vectors: storing.Vectors,
    ) -> str | None:
        store.check_model(self.embedder)
        if storing.was_erased(store, name):
            return None
        moments = [crop.moment for crop in crops if crop.moment]
        storing.check_is_one_kind_of_time(store, moments, "this track")
        if name.camera not in self._sites:
            self._sites[name.camera] = storing.site_for(store, name.camera, self._site_name)
            store.note_model(self.embedder)
        track = store.track_named(name) or storing.new_track(
            store, name, self._sites[name.camera], None
        )
        room = (
            MOST_CROPS - track.crops if storing.can_grow(store, track, vectors.fingerprint) else 0
        )
        if room > 0:
            storing.append_crops(store, track, crops[:room], vectors.rows(range(len(crops))[:room]))
        storing.extend_span(store, store.tracks("id = ?", [track.id])[0], crops)
        (track,) = store.tracks("id = ?", [track.id])
        day = self._day_of(store, track)
        day.means[track.id] = store.track_means([track])[0]
        if not is_fixed(track):
            track = _with_a_person(store, track, day)
        day.tracks[track.id] = track
        return track.person

    def _day_of(self, store: Gallery, track: Track) -> _Day:
        """It is read again only if another connection has changed the gallery."""
        key = track.site, track.day, store.column("PRAGMA data_version")[0]
        if self._day is None or self._day.key != key:
            where = "site = ? AND day = ? AND role != ? AND person IS NOT NULL"
            tracks = [*regulars(store, track.site), *store.tracks(where, [*key[:2], NO_PERSON])]
            ids = [each.id for each in tracks]
            means = dict(zip(ids, store.track_means(tracks), strict=True))
            self._day = _Day(key, dict(zip(ids, tracks, strict=True)), means)
        return self._day


def _with_a_person(store: Gallery, track: Track, day: _Day) -> Track:
    others = [
        other for other in day.tracks.values() if other.id != track.id and other.role != NO_PERSON
    ]
    match = _most_alike(track, others, day) if others else None
    is_its_own = track.person is not None and all(other.person != track.person for other in others)
    if match:
        person, role = match.person, match.role
    else:
        person = track.person if is_its_own else new_person(store)
        role = ""
    update = "UPDATE tracks SET person = ?, role = ?, labelled_by = ?, confidence = 0 WHERE id = ?"
    store.execute(update, (person, role, MODEL_LABELLED, track.id))
    if track.person and person != track.person:
        note_merged(store, {track.person: str(person)})
    return track._replace(person=person, role=role, labelled_by=MODEL_LABELLED)


def _most_alike(track: Track, others: Sequence[Track], day: _Day) -> Track | None:
    """A track of the person whom it most likely shows, if there is one."""
    everyone = [*others, track]
    sightings = sightings_of(everyone, np.array([day.means[each.id] for each in everyone]))
    appearance = sightings.appearance()
    people = numbered(other.person for other in others)
    scores = likenesses_to_people(
        appearance[-1:], appearance[:-1], people, sightings.crops[:-1], appearance
    )[0]

    in_its_camera = sightings.cameras[:-1] == sightings.cameras[-1]
    start, end = sightings.times[-1]
    starts, ends = sightings.times[:-1].T
    scores[people[in_its_camera & (starts < end) & (ends >= start)]] = -np.inf

    is_here_today = np.bincount(people, [other.day == track.day for other in others]) > 0
    share_in_its_camera = np.bincount(people, in_its_camera) / np.bincount(people)
    known_people = int((~is_here_today).sum())
    thresholds = Thresholds(sightings, appearance)
    least = np.where(
        is_here_today,
        thresholds.within_the_day() + SAME_CAMERA * share_in_its_camera,
        thresholds.recognition(known_people),
    )
    best = int((scores - least).argmax())
    if scores[best] <= least[best]:
        return None
    return others[np.flatnonzero(people == best)[0]]
