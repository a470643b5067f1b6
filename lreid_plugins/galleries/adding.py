"""Bringing a gallery up to date with a track site, and with a later model."""

import logging
from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lreid_plugins._utils import PathLike, UserError, absolute, expanded, unknown
from lreid_plugins._utils.files import relative_to
from lreid_plugins.data.readers.manifest_rows import SITE_MANIFEST, clean_label
from lreid_plugins.data.readers.times import Moment
from lreid_plugins.galleries.database import Gallery, opened
from lreid_plugins.galleries.following import Change, Plan, plan_changes
from lreid_plugins.galleries.schema import Crop, Track
from lreid_plugins.galleries.storing import (
    NewCrop,
    Vectors,
    append_crops,
    can_grow,
    new_track,
    remove_tracks,
    set_times,
    site_for,
    was_erased,
    write_vectors,
)
from lreid_plugins.galleries.upgrading import upgraded
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.embedding import embed_readable
from lreid_plugins.store.outputs import check_output
from lreid_plugins.store.table import FeatureTable
from lreid_plugins.tracks.site import Site

log = logging.getLogger(__name__)

TRACKS_AT_ONCE = 1024


class Added(NamedTuple):
    tracks: int
    crops: int


def add_to_gallery(
    gallery: PathLike, site: PathLike, model: ModelLike, *, site_name: str | None = None
) -> Added:
    """Make a gallery follow a site: its new crops, corrected times and replaced recordings.

    Crops that were erased never return, and crops that you have deleted remove no track. If it is
    interrupted, call it again.

    Args:
        gallery: its file, which is made if it does not exist.
        site: a track site, or a manifest with a path, a camera and a tracklet.
        model: a run, a model's folder, a hub id, or an `Embedder`. It must be the gallery's.
        site_name: the place whose cameras share people. Default: the one that each camera has.
    """
    manifest = absolute(site) / SITE_MANIFEST if absolute(site).is_dir() else absolute(site)
    if not manifest.is_file():
        raise UserError(f"There is no track site or manifest {site}. Check the path.")
    embedder = as_embedder(model)
    check_output(expanded(gallery), [manifest], overwrite=True)
    with opened(gallery, creates=True) as store:
        store.check_model(embedder)
        plan = plan_changes(store, manifest, site_name and clean_label(site_name))
    if plan.returned:
        log.warning("%d tracks of %s had been erased, and go again.", len(plan.returned), site)
        Site(manifest.parent).forget({track.name: [] for track in plan.returned}, for_age=False)

    # The crops are embedded outside any transaction, so that others can use the gallery meanwhile.
    added = Added(0, 0)
    for start in range(0, len(plan.changes) or 1, TRACKS_AT_ONCE):
        changes = plan.changes[start : start + TRACKS_AT_ONCE]
        vectors = _embedded(embedder, manifest, changes)
        with opened(gallery, writes=True) as store:
            store.check_model(embedder)
            if not start:
                _follow_the_site(store, manifest, plan)
            counts = [_apply(store, manifest, *pair) for pair in zip(changes, vectors, strict=True)]
            if any(counts):
                store.note_model(embedder)
            is_empty = not store.fact("fingerprint")
        added = Added(added.tracks + sum(map(bool, counts)), added.crops + sum(counts))
    if is_empty and plan.changes:
        raise UserError(f"None of the images of {manifest} can be read. Check their paths.")
    return added


def _embedded(
    embedder: Embedder, manifest: Path, changes: Sequence[Change]
) -> list[tuple[list[NewCrop], Vectors]]:
    """For each change, its crops that can be read, and their vectors."""
    descriptors: list[torch.Tensor] = []
    paths = [manifest.parent / crop.path for change in changes for crop in change.crops]
    has_metric = embedder.module.metric is not None
    found = embed_readable(embedder, paths, descriptors if has_metric else None)
    lasting = torch.cat(descriptors).numpy() if descriptors else None
    vectors = Vectors(found.features.numpy(), lasting, embedder.fingerprint)
    row_of = {path: row for row, path in enumerate(found.paths)}
    each = []
    for change in changes:
        crops = [crop for crop in change.crops if manifest.parent / crop.path in row_of]
        each.append((crops, vectors.rows([row_of[manifest.parent / crop.path] for crop in crops])))
    return each


def _follow_the_site(store: Gallery, manifest: Path, plan: Plan) -> None:
    if plan.replaced:
        log.info("%d tracks of recordings that were replaced are removed.", len(plan.replaced))
        remove_tracks(store, plan.replaced, for_good=False)
    moved = [(store.manifest_id(manifest), track.id) for track in plan.moved]
    store.execute_many("UPDATE tracks SET manifest = ? WHERE id = ?", moved)


def _apply(
    store: Gallery, manifest: Path, change: Change, embedded: tuple[list[NewCrop], Vectors]
) -> int:
    """Returns the number of crops that it has stored."""
    # Another process may have added or erased it since the plan was made.
    track = store.track_named(change.name)
    crops, vectors = embedded
    query = "SELECT 1 FROM digests WHERE digest = ?"
    places = [n for n, crop in enumerate(crops) if not store.column(query, [crop.digest])]
    if track is None and (change.stored or not places):
        return 0
    if track is None and change.listed.is_imported and was_erased(store, change.name):
        return 0
    if track is None:
        track = new_track(store, change.name, change.site, store.manifest_id(manifest))
    else:
        track = _with_listed_times(store, track, change)
    if places and not can_grow(store, track, vectors.fingerprint):
        log.warning(
            "Track %s was stored by an earlier model, and takes no later crops.", track.name
        )
        places = []
    if places:
        late = [_from_its_manifest(store, track, manifest, crops[place]) for place in places]
        append_crops(store, track, late, vectors.rows(places))
    if track.crops + len(places) >= len(change.listed.unread):
        update = "UPDATE tracks SET listing = ? WHERE id = ?"
        store.execute(update, (change.listed.listing, track.id))
    return len(places)


def _from_its_manifest(store: Gallery, track: Track, manifest: Path, crop: NewCrop) -> NewCrop:
    """A late crop may be listed in another folder than the rest of its track."""
    first = store.manifest_of(track) or manifest
    if first.parent.resolve() == manifest.parent.resolve():
        return crop
    return crop._replace(path=relative_to(manifest.parent / crop.path, first.parent))


def _with_listed_times(store: Gallery, track: Track, change: Change) -> Track:
    """A crop whose row is gone moves as the track's first listed one does."""
    listed = {crop.path: crop.moment for crop in change.listed.unread if crop.moment}
    stored = store.crops(track.id)
    anchor = next((crop for crop in stored if crop.path in listed), None)
    if anchor is None:
        return track

    def moment_of(crop: Crop) -> Moment:
        if crop.path in listed or crop.time is None or anchor.time is None:
            return listed.get(crop.path, listed[anchor.path])
        return listed[anchor.path].later(crop.time - anchor.time)

    moments = list(map(moment_of, stored))
    is_same = all(m.seconds == c.time for m, c in zip(moments, stored, strict=True))
    if is_same and track.utc_offset in {moment.utc_offset for moment in moments}:
        return track
    times = [(moment.seconds, track.id, place) for place, moment in enumerate(moments)]
    store.execute_many("UPDATE crops SET time = ? WHERE track = ? AND place = ?", times)
    set_times(store, track, moments)
    return store.tracks("id = ?", [track.id])[0]


def assign_site(gallery: PathLike, site_name: str, cameras: str | Sequence[str]) -> int:
    """Say at which place some cameras are. Returns the number of tracks that it moves there.

    Args:
        gallery: its file.
        site_name: the place. Its cameras share people, and those of other places share none.
        cameras: one name or several.
    """
    name = clean_label(site_name)
    given = [clean_label(each) for each in ([cameras] if isinstance(cameras, str) else cameras)]
    with opened(gallery, writes=True) as store:
        known = store.column("SELECT DISTINCT camera FROM tracks")
        tracks = []
        for camera in given:
            if camera not in known:
                raise unknown("camera", camera, known)
            if site_for(store, camera, None) != name:
                tracks += store.tracks("camera = ?", [camera])
        for track in tracks:
            store.execute("UPDATE tracks SET site = ? WHERE id = ?", (name, track.id))
            store.mark_day(track.site, track.day)
            store.mark_day(name, track.day)
    return len(tracks)


def upgrade_gallery(model: ModelLike, gallery: PathLike) -> int:
    """Carry a gallery to a later step, in place. Returns the number of its vectors.

    Each vector starts from its original, so upgrading step by step gives what one upgrade does.

    Args:
        model: the gallery's run, or an `Embedder` for a step other than the last.
        gallery: its file.
    """
    embedder = as_embedder(model)
    count = 0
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
                for track, of_track in zip(
                    tracks, np.split(features, np.cumsum(sizes)[:-1]), strict=True
                ):
                    write_vectors(
                        store, "features", track, embedder.fingerprint, of_track.tobytes()
                    )
                store.note(width=features.shape[1])
                count += len(features)
        store.note_model(embedder)
    return count
