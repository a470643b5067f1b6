"""Ranking a gallery against queries. A folder's features are kept for next time."""

import logging
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins._utils import PathLike, TrainingError, UserError, expanded, seed_for
from lreid_plugins.data.readers.manifest import site_manifest
from lreid_plugins.data.readers.table import read_rows
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.embedding import Embedded, Paths, embed_readable, list_images
from lreid_plugins.inference.nearest import nearest, pairwise_distances
from lreid_plugins.store.features import read_arrays, write_arrays

log = logging.getLogger(__name__)


class Match(NamedTuple):
    path: Path
    """Of a track, its image that is nearest to the query."""
    distance: float
    camera: str | None = None
    tracklet: str | None = None


Labels = dict[Path, tuple[str | None, str | None]]
"""Each gallery image's camera and tracklet, where they are known."""


def search(
    model: ModelLike, query: Paths, gallery: PathLike, *, top: int = 10, tracks: bool = False
) -> dict[Path, list[Match]]:
    """Each query's nearest images, nearest first. A bad image is named in the log, and skipped.

    Args:
        model: a run's folder, or an `Embedder` for another step or device.
        query: images, or folders of them.
        gallery: a folder of images, a track site or a manifest.
        top: how many matches for each query.
        tracks: one match for each track, by its mean feature. In a plain folder, each subfolder
            of images is a track.
    """
    if top < 1:
        raise UserError(f"top={top} must be at least 1.")
    queries, labels = list_images(query), list_gallery(expanded(gallery), tracks)
    embedder = as_embedder(model)
    asking = embed_readable(embedder, queries)
    found = _gallery_features(embedder, list(labels), embedder.run.folder.search(expanded(gallery)))
    if not (asking.paths and found.paths):
        raise UserError(f"No image of the {'gallery' if asking.paths else 'query'} can be read.")
    if tracks:
        ranked = _by_track(asking.features, found, labels, top, embedder.distance)
    else:
        ranked = nearest(asking.features, found.features, top, embedder.distance)
    return {
        path: [
            Match(found.paths[row], distance, *labels[found.paths[row]])
            for distance, row in zip(distances.tolist(), rows.tolist(), strict=True)
        ]
        for path, distances, rows in zip(asking.paths, *ranked, strict=True)
    }


def list_gallery(gallery: Path, tracks: bool = False) -> Labels:
    is_manifest = gallery.is_file() and gallery.suffix.lower() in (".csv", ".tsv", ".txt")
    labels: Labels
    if manifest := gallery if is_manifest else site_manifest(gallery):
        labels = {
            manifest.parent / row.path.replace("\\", "/"): (
                row.camera or None,
                # In a labelled manifest, each person's tracklets may count from 1.
                f"{row.person}/" * bool(row.person) + row.tracklet if row.tracklet else None,
            )
            for row in read_rows(manifest)
        }
    else:
        labels = {
            path: (None, path.parent.relative_to(gallery).as_posix() if within else None)
            for path in list_images(gallery)
            for within in [tracks and gallery in path.parents[1:]]
        }
    if tracks and not any(tracklet for _, tracklet in labels.values()):
        raise UserError(
            f"{gallery} shows no tracks. Give a track site, a manifest with a tracklet column, or "
            "a folder with a subfolder for each track."
        )
    return labels


def _by_track(
    queries: Tensor, gallery: Embedded, labels: Labels, top: int, distance: str
) -> tuple[Tensor, Tensor]:
    keys: list[Hashable] = [labels[path] if labels[path][1] else path for path in gallery.paths]
    track_of = torch.from_numpy(numbered(keys))
    members = track_of.argsort(stable=True).split(track_of.bincount().tolist())
    features = F.normalize(gallery.features) if distance == "cosine" else gallery.features
    means = torch.stack([features[rows].mean(0) for rows in members])
    distances, tracks = nearest(queries, means, top, distance)

    def shown(query: Tensor, rows: Tensor) -> Tensor:
        return rows[pairwise_distances(query[None], features[rows], distance).argmin()]

    rows = [[shown(q, members[t]) for t in own] for q, own in zip(queries, tracks, strict=True)]
    return distances, torch.tensor(rows)


def _key(path: Path) -> int:
    status = path.stat() if path.exists() else None
    return seed_for(str(path.absolute()), *((status.st_size, status.st_mtime_ns) if status else ()))


def _gallery_features(embedder: Embedder, images: Sequence[Path], store: Path) -> Embedded:
    """Only images that are new or changed are embedded."""
    model, keys = seed_for(embedder.fingerprint), {path: _key(path) for path in images}
    rows: dict[int, int] = {}
    parts = []
    try:
        stored = read_arrays(store) if store.exists() else None
    except UserError as error:
        stored = None
        log.warning("%s Embedding the gallery again.", error)
    if stored and stored["model"][0] != model:
        log.info("The gallery's stored features are from another model. Embedding it again.")
    elif stored:
        rows = {key: row for row, key in enumerate(stored["keys"].tolist())}
        parts = [torch.from_numpy(stored["features"])]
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
            write_arrays(store, model=np.array([model]), keys=kept, features=features.numpy())
        except TrainingError as error:
            log.warning("The gallery's features are not kept. %s", error)
    return Embedded(features, found, new.skipped)
