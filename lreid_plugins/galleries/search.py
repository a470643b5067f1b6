"""Ranking a gallery against queries. A folder's features are kept for next time."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins._utils import PathLike, TrainingError, UserError, expanded, seed_for
from lreid_plugins.evaluation.distances import pairwise_distances
from lreid_plugins.evaluation.scoring import numbered, scored_items
from lreid_plugins.galleries.database import Crop, Track, is_gallery, opened
from lreid_plugins.galleries.finding import Filters, find
from lreid_plugins.galleries.maps import Upgrades
from lreid_plugins.galleries.nearest import nearest
from lreid_plugins.galleries.upgrading import upgraded
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.embedding import (
    Embedded,
    Paths,
    embed_readable,
    labels_of,
    list_images,
)
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.table import FeatureTable

log = logging.getLogger(__name__)


class Match(NamedTuple):
    path: Path
    """Of a track, its image that is nearest to the query."""
    distance: float
    camera: str | None = None
    tracklet: str | None = None
    person: str | None = None
    recording: str | None = None
    time: str | None = None


def search(
    model: ModelLike,
    query: Paths,
    gallery: PathLike | None = None,
    *,
    stored: str | None = None,
    top: int = 10,
    tracks: bool = False,
    from_step: int | None = None,
    cameras: str | Sequence[str] = (),
    after: object = None,
    before: object = None,
) -> dict[Path, list[Match]]:
    """Each query's nearest images, nearest first. A bad image is named in the log, and skipped.

    Args:
        model: a run, a model's folder, a hub id, or an `Embedder` for another step or device.
        query: images, or folders of them.
        gallery: a gallery's file, a folder of images, a track site, a manifest, or a file that
            `embed` wrote. The last is upgraded if it is of an earlier step.
        stored: instead, a seen domain whose stored gallery is upgraded. It needs no images.
        top: how many matches for each query.
        tracks: one match for each track, by its mean feature. In a plain folder, each subfolder
            of images is a track.
        from_step: the step that made a file's vectors, if they carry no fingerprint.
        cameras: in a gallery's file, search only these.
        after: in a gallery's file, search only the tracks that last until this time or later.
        before: in a gallery's file, search only the tracks that begin before this time.
    """
    if top < 1:
        raise UserError(f"top={top} must be at least 1.")
    if (gallery is None) == (stored is None):
        raise UserError("Give either a gallery, or --stored DOMAIN.")
    queries, place = list(list_images(query)), expanded(gallery or "")
    filters = Filters([cameras] if isinstance(cameras, str) else cameras, after, before)
    if is_gallery(place):
        return _in_gallery(as_embedder(model), queries, place, filters, top, tracks)
    if filters.cameras or after is not None or before is not None:
        raise UserError("--camera, --after and --before need a file of `gallery add`.")
    listed = list_images(place) if gallery and not is_feature_file(place) else {}
    embedder = as_embedder(model)
    asking = embed_readable(embedder, queries)
    if stored is not None:
        table = _stored_gallery(embedder, stored)
    elif is_feature_file(place):
        table = upgraded(embedder, FeatureTable.read(place), from_step)
    else:
        features, paths, _ = _gallery_features(embedder, list(listed), place)
        table = FeatureTable(features.numpy(), labels=labels_of(paths, listed))
    if not (asking.paths and len(table)):
        raise UserError(f"No image of the {'gallery' if asking.paths else 'query'} can be read.")
    features = torch.as_tensor(table.features).float()
    if tracks:
        table = _with_tracks(table, place if listed else None)
        ranked = _by_track(asking.features, features, _track_keys(table), top, embedder.distance)
    else:
        ranked = nearest(asking.features, features, top, embedder.distance)

    def match(distance: float, row: int) -> Match:
        labels = {name: table.label(f"{name}s", row) for name in Match._fields[2:]}
        return Match(Path(table.label("paths", row) or str(row)), distance, **labels)

    return {
        path: list(map(match, distances.tolist(), rows.tolist()))
        for path, distances, rows in zip(asking.paths, *ranked, strict=True)
    }


def _in_gallery(
    embedder: Embedder, queries: list[Path], file: Path, filters: Filters, top: int, tracks: bool
) -> dict[Path, list[Match]]:
    asking = embed_readable(embedder, queries)
    if not asking.paths:
        raise UserError("No image of the query can be read.")
    with opened(file) as store:
        store.check_model(embedder)
        ranked = find(store, asking.features, filters, top, tracks)

    def match(distance: float, track: Track, crop: Crop) -> Match:
        labels = track.camera, track.tracklet, track.person, track.recording
        return Match(Path(crop.path), distance, *labels, track.time_text(crop.time) or None)

    return {
        path: list(starmap(match, found)) for path, found in zip(asking.paths, ranked, strict=True)
    }


def is_feature_file(gallery: Path) -> bool:
    return gallery.suffix.lower() in (".npz", ".npy")


def _stored_gallery(embedder: Embedder, name: str) -> FeatureTable:
    """Its paths are those that the images had, within the site."""
    run = embedder.own_run("--stored")
    upgrades = Upgrades(run)
    upgrades.check_has_gallery(name)
    domain = StoredSplit.read(run.folder.split(name)).checked().domain
    _, firsts = np.unique(scored_items(domain, domain.gallery), return_index=True)
    records = [domain.gallery[place] for place in firsts]
    fields = {"paths": "path", "persons": "identity", "cameras": "camera", "tracklets": "tracklet"}
    labels = {
        k: np.array([getattr(r, field) or "" for r in records]) for k, field in fields.items()
    }
    features = upgrades.gallery(name, embedder.step, embedder.module.metric)
    return FeatureTable(features.numpy(), labels=labels)


def _with_tracks(table: FeatureTable, folder: Path | None) -> FeatureTable:
    """Without tracklets, each folder of images is a track, other than the gallery's own."""
    if "tracklets" in table.labels:
        return table
    parents = [Path(path).parent for path in table.labels.get("paths", ())]
    if folder:
        parents = [p.relative_to(folder) if p.is_relative_to(folder) else Path() for p in parents]
    names = [parent.as_posix() if parent.parts else "" for parent in parents]
    if not any(names):
        raise UserError(
            "The gallery shows no tracks. Give a track site, a manifest with a tracklet column, or "
            "a folder with a subfolder for each track."
        )
    return replace(table, labels=table.labels | {"tracklets": np.array(names)})


def _track_keys(table: FeatureTable) -> list[Hashable]:
    """Each person, camera and recording may count its tracklets anew."""
    names = [
        name for name in ("tracklets", "persons", "cameras", "recordings") if name in table.labels
    ]
    rows = zip(*(table.labels[name].tolist() for name in names), strict=True)
    return [labels if labels[0] else place for place, labels in enumerate(rows)]


def _by_track(
    queries: Tensor, gallery: Tensor, keys: Sequence[Hashable], top: int, distance: str
) -> tuple[Tensor, Tensor]:
    track_of = torch.from_numpy(numbered(keys))
    members = track_of.argsort(stable=True).split(track_of.bincount().tolist())
    features = F.normalize(gallery) if distance == "cosine" else gallery
    means = torch.stack([features[rows].mean(0) for rows in members])
    distances, tracks = nearest(queries, means, top, distance)

    def shown(query: Tensor, rows: Tensor) -> Tensor:
        return rows[pairwise_distances(query[None], features[rows], distance).argmin()]

    rows = [[shown(q, members[t]) for t in own] for q, own in zip(queries, tracks, strict=True)]
    return distances, torch.tensor(rows)


def _key(path: Path) -> int:
    status = path.stat() if path.exists() else None
    return seed_for(str(path.absolute()), *((status.st_size, status.st_mtime_ns) if status else ()))


def _gallery_features(embedder: Embedder, images: Sequence[Path], gallery: Path) -> Embedded:
    """A run keeps them, and embeds only the images that are new or changed."""
    if embedder.run is None:
        return embed_readable(embedder, images)
    store = embedder.run.folder.search(gallery)
    model, keys = seed_for(embedder.fingerprint), {path: _key(path) for path in images}
    rows: dict[int, int] = {}
    parts = []
    try:
        stored = FeatureTable.read(store) if store.exists() else None
    except UserError as error:
        stored = None
        log.warning("%s Embedding the gallery again.", error)
    if stored and stored.labels["model"][0] != model:
        log.info("The gallery's stored features are from another model. Embedding it again.")
    elif stored:
        rows = {key: row for row, key in enumerate(stored.labels["keys"].tolist())}
        parts = [torch.from_numpy(stored.lasting)]
    known, unknown = len(rows), [path for path in images if keys[path] not in rows]
    new = embed_readable(embedder, unknown)
    log.info("Gallery: %d images embedded, %d reused.", len(new.paths), len(images) - len(unknown))
    rows |= {keys[path]: known + row for row, path in enumerate(new.paths)}
    found = [path for path in images if keys[path] in rows]
    order = [rows[keys[path]] for path in found]
    if parts and order == list(range(known)):
        return Embedded(parts[0], found, new.skipped)
    features = torch.cat([*parts, new.features])[order]
    if found:
        kept = np.array([keys[path] for path in found])
        try:
            FeatureTable(features.numpy(), labels={"model": np.array([model]), "keys": kept}).write(
                store
            )
        except TrainingError as error:
            log.warning("The gallery's features are not kept. %s", error)
    return Embedded(features, found, new.skipped)
