"""A track site's new recordings into a gallery, and a gallery's vectors to a later model."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lreid_plugins._utils import PathLike, UserError, absolute, digest, expanded
from lreid_plugins._utils.escaping import slug
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.data.readers.manifest import manifest_name
from lreid_plugins.data.readers.manifest_rows import SITE_MANIFEST, Row, clean_label, read_rows
from lreid_plugins.data.readers.times import Moment, read_moment
from lreid_plugins.galleries.database import Gallery, opened
from lreid_plugins.galleries.upgrading import upgraded
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.embedding import embed_readable
from lreid_plugins.store.outputs import check_output
from lreid_plugins.store.table import FeatureTable
from lreid_plugins.tracks.site import site_of

log = logging.getLogger(__name__)

TRACKS_AT_ONCE = 4096


class Added(NamedTuple):
    tracks: int
    crops: int


class TrackName(NamedTuple):
    camera: str
    recording: str
    tracklet: str


class NewCrop(NamedTuple):
    path: Path
    digest: str
    moment: Moment | None
    frame: int | None
    box: str


def add_to_gallery(gallery: PathLike, site: PathLike, model: ModelLike) -> Added:
    """Store the vectors of a site's crops. Those that it has, or has erased, are passed over.

    Args:
        gallery: its file, which is made if it does not exist.
        site: a track site, or a manifest with a path, a camera and a tracklet.
        model: a run, a model's folder, a hub id, or an `Embedder`. It must be the gallery's.
    """
    manifest = absolute(site) / SITE_MANIFEST if absolute(site).is_dir() else absolute(site)
    rows, embedder = _rows_by_track(manifest), as_embedder(model)
    check_output(expanded(gallery), [manifest], overwrite=True)
    with opened(gallery, writes=True, creates=True) as store:
        store.check_model(embedder)
        tracks = list(_new_tracks(store, manifest, rows).items())
        counts = []
        for start in range(0, len(tracks), TRACKS_AT_ONCE):
            counts += _store(store, embedder, tracks[start : start + TRACKS_AT_ONCE])
        if counts:
            store.note_model(embedder)
        elif not store.fact("fingerprint"):
            raise UserError(f"None of the images of {manifest} can be read. Check their paths.")
    return Added(len(counts), sum(counts))


def _rows_by_track(manifest: Path) -> dict[TrackName, list[Row]]:
    tracks = defaultdict(list)
    for row in read_rows(manifest):
        if row.surplus or not (row.path and row.camera and row.tracklet):
            raise UserError(
                f"{manifest}, row {row.line}: a gallery needs a path, a camera and a tracklet in "
                "each row, and no more cells than the header has."
            )
        tracks[TrackName(*map(clean_label, (row.camera, row.recording, row.tracklet)))].append(row)
    return tracks


def _new_tracks(
    store: Gallery, manifest: Path, rows: dict[TrackName, list[Row]]
) -> dict[TrackName, list[NewCrop]]:
    def is_stored(name: TrackName) -> bool:
        return bool(store.tracks("camera = ? AND recording = ? AND tracklet = ?", name))

    tracks = {}
    for name, listed in rows.items():
        # An imported recording is named by its content, so its crops need not be read again.
        if site_of(manifest.parent / listed[0].path) and is_stored(name):
            continue
        crops = dict.fromkeys(_new_crop(store, manifest, row) for row in listed)
        if new := [crop for crop in crops if crop]:
            tracks[name] = sorted(new, key=lambda c: (c.moment or (0,), c.frame or 0, c.path))
    _check_times_are_no_day_numbers(manifest, tracks.values())
    content = digest(sorted(crop.digest for crops in tracks.values() for crop in crops))
    bare = f"{slug(manifest_name(manifest)) or 'recording'}-{content[:6]}"
    tracks = {name._replace(recording=name.recording or bare): own for name, own in tracks.items()}
    for name in filter(is_stored, tracks):
        raise UserError(
            f"{store.path} has other crops for track {name.tracklet} of {name.camera} in the "
            f"recording {name.recording}. Give this recording a name of its own in {manifest}."
        )
    return tracks


def _check_times_are_no_day_numbers(manifest: Path, tracks: Iterable[list[NewCrop]]) -> None:
    """A spreadsheet may save a date as the days since 1900. Then no track lasts a frame."""
    times = [[crop.moment.seconds for crop in crops if crop.moment] for crops in tracks]
    every = [time for own in times for time in own]
    is_in_range = bool(every) and min(every) > 36_500 and max(every) < 73_000
    longest = max((own[-1] - own[0] for own in times if own), default=0)
    if is_in_range and (0 < longest < 0.02 or 0 < max(every) - min(every) < 1):
        raise UserError(
            f"The times in {manifest}, such as {every[0]}, look like a spreadsheet's day numbers. "
            "Format the column as 2026-05-04 09:00:00."
        )


def _new_crop(store: Gallery, manifest: Path, row: Row) -> NewCrop | None:
    where = f"{manifest}, row {row.line}"
    moment = read_moment(row.time, where) if row.time else None
    frame = re.fullmatch(r"(\d{1,18})([.,]0*)?", row.frame)
    if row.frame and not frame:
        raise UserError(f"{where}: the frame {row.frame!r} is no whole number. Mend it.")
    path = absolute(manifest.parent / row.path.replace("\\", "/"))
    try:
        content = content_digest(path.read_bytes())
    except OSError as error:
        log.warning("Skipping %s: %s.", path, error.strerror)
        return None
    query = "SELECT 1 FROM crops WHERE digest = :it UNION SELECT 1 FROM erased WHERE digest = :it"
    if store.execute(query, {"it": content}).fetchone():
        return None
    return NewCrop(path, content, moment, int(frame[1]) if frame else None, row.box)


def _store(
    store: Gallery, embedder: Embedder, tracks: Sequence[tuple[TrackName, list[NewCrop]]]
) -> list[int]:
    """Returns the number of crops of each track that had any readable ones."""
    descriptors: list[torch.Tensor] = []
    paths = [crop.path for _, crops in tracks for crop in crops]
    has_metric = embedder.module.metric is not None
    found = embed_readable(embedder, paths, descriptors if has_metric else None)
    if not found.paths:
        return []
    features = found.features.numpy()
    originals = torch.cat(descriptors).numpy() if has_metric else features
    store.note(width=features.shape[1], has_descriptors=has_metric)
    row_of, counts = {path: row for row, path in enumerate(found.paths)}, []
    for name, listed in tracks:
        if crops := [crop for crop in listed if crop.path in row_of]:
            track, rows = _insert_track(store, name, crops), [row_of[crop.path] for crop in crops]
            store.execute("INSERT INTO features VALUES (?, ?)", (track, features[rows].tobytes()))
            original = track, embedder.fingerprint, originals[rows].tobytes()
            store.execute("INSERT INTO originals VALUES (?, ?, ?)", original)
            counts.append(len(crops))
    return counts


def _insert_track(store: Gallery, name: TrackName, crops: Sequence[NewCrop]) -> int | None:
    moments = [crop.moment for crop in crops if crop.moment]
    frames = [crop.frame for crop in crops if crop.frame is not None]
    times = (moments[0].seconds, *moments[-1]) if moments else (None, None, None)
    values = *name, len(crops), *times, min(frames, default=None), max(frames, default=None)
    insert = "INSERT INTO tracks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)"
    track = store.execute(insert, values).lastrowid
    rows = [
        (track, place, str(crop.path), crop.digest, crop.moment and crop.moment.seconds, crop.box)
        for place, crop in enumerate(crops)
    ]
    store.execute_many("INSERT INTO crops VALUES (?, ?, ?, ?, ?, ?)", rows)
    return track


def upgrade_gallery(model: ModelLike, gallery: PathLike) -> int:
    """Carry a gallery to a later step, in place. Returns the number of its vectors.

    Each vector starts from its original, so upgrading step by step gives what one upgrade does.

    Args:
        model: the gallery's run, or an `Embedder` for a step other than the last.
        gallery: its file.
    """
    embedder, count = as_embedder(model), 0
    with opened(gallery, writes=True) as store:
        has_descriptors = store.fact("has_descriptors")
        rows = store.execute(
            "SELECT fingerprint, track, crops, vectors FROM originals JOIN tracks ON id = track "
            "ORDER BY track"
        )
        for fingerprint, of_one_model in groupby(rows, key=lambda row: row[0]):
            while chunk := list(islice(of_one_model, TRACKS_AT_ONCE)):
                _, tracks, sizes, blobs = zip(*chunk, strict=True)
                kind = np.float16 if has_descriptors else np.float32
                vectors = np.frombuffer(b"".join(blobs), kind).reshape(sum(sizes), -1)
                table = FeatureTable(vectors, fingerprint=fingerprint)
                if has_descriptors:
                    table = FeatureTable(None, vectors, fingerprint=fingerprint)
                table = upgraded(embedder, table, None)
                features = np.asarray(table.features, np.float32)
                each = (own.tobytes() for own in np.split(features, np.cumsum(sizes)[:-1]))
                update = "UPDATE features SET vectors = ? WHERE track = ?"
                store.execute_many(update, zip(each, tracks, strict=True))
                store.note(width=features.shape[1])
                count += len(features)
        store.note_model(embedder)
    return count
