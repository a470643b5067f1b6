"""Ranking a gallery against queries. A folder's features are kept for next time."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins._utils import PathLike, TrainingError, UserError, expanded, seed_for
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.manifest import site_manifest
from lreid_plugins.data.readers.manifest_rows import read_rows
from lreid_plugins.evaluation.scoring import numbered, scored_items
from lreid_plugins.inference.assessment import check_has_gallery
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.embedding import Embedded, Paths, embed_readable, list_images
from lreid_plugins.inference.nearest import nearest, pairwise_distances
from lreid_plugins.inference.upgrading import step_of, upgraded_features
from lreid_plugins.runs.upgrades import Upgrades
from lreid_plugins.store.feature_files import read_feature_file
from lreid_plugins.store.features import read_arrays, write_arrays
from lreid_plugins.store.splits import StoredSplit

log = logging.getLogger(__name__)


class Match(NamedTuple):
    path: Path
    """Of a track, its image that is nearest to the query."""
    distance: float
    camera: str | None = None
    tracklet: str | None = None
    person: str | None = None
    recording: str | None = None


Labels = Mapping[Path, tuple[str | None, ...]]
"""Each gallery image's camera, tracklet, person and recording, where they are known."""


def search(
    model: ModelLike,
    query: Paths,
    gallery: PathLike | None = None,
    *,
    stored: str | None = None,
    top: int = 10,
    tracks: bool = False,
    from_step: int | None = None,
) -> dict[Path, list[Match]]:
    """Each query's nearest images, nearest first. A bad image is named in the log, and skipped.

    Args:
        model: a run's folder, or an `Embedder` for another step or device.
        query: images, or folders of them.
        gallery: a folder of images, a track site, a manifest, or a file that `embed` wrote. One
            of an earlier step is upgraded.
        stored: instead, a seen domain whose stored gallery is upgraded. It needs no images.
        top: how many matches for each query.
        tracks: one match for each track, by its mean feature. In a plain folder, each subfolder
            of images is a track.
        from_step: the step that made a file's vectors, if they carry no fingerprint.
    """
    if top < 1:
        raise UserError(f"top={top} must be at least 1.")
    if (gallery is None) == (stored is None):
        raise UserError("Give either a gallery, or --stored DOMAIN.")
    queries, place = list_images(query), expanded(gallery or "")
    labels = list_gallery(place, tracks) if gallery and not is_feature_file(place) else {}
    embedder = as_embedder(model)
    asking = embed_readable(embedder, queries)
    paths: Any
    if stored is not None:
        features, paths, labels = _stored_gallery(embedder, stored)
    elif is_feature_file(place):
        arrays = read_feature_file(place)
        features = upgraded_features(embedder, arrays, step_of(embedder, arrays, from_step))
        paths = arrays.get("paths", range(len(features)))
        labels = {p: (None, str(p.parent)) for p in map(Path, map(str, paths))} if tracks else {}
    else:
        features, paths, _ = _gallery_features(
            embedder, list(labels), embedder.run.folder.search(place)
        )
    if not (asking.paths and len(paths)):
        raise UserError(f"No image of the {'gallery' if asking.paths else 'query'} can be read.")

    def match(distance: float, row: int) -> Match:
        path = Path(str(paths[row]))
        return Match(path, distance, *labels.get(path, ()))

    if tracks:
        keys = [own if (own := labels[Path(str(p))])[1] else p for p in paths]
        ranked = _by_track(asking.features, features, keys, top, embedder.distance)
    else:
        ranked = nearest(asking.features, features, top, embedder.distance)
    return {
        path: list(map(match, distances.tolist(), rows.tolist()))
        for path, distances, rows in zip(asking.paths, *ranked, strict=True)
    }


def is_feature_file(gallery: Path) -> bool:
    return gallery.suffix.lower() in (".npz", ".npy")


def _stored_gallery(embedder: Embedder, name: str) -> tuple[Tensor, list[Path], Labels]:
    """Its paths are those that the images had, within the site."""
    check_has_gallery(run := embedder.run, name)
    domain = StoredSplit.read(run.folder.split(name)).on(Domain(name, root=Path()))
    _, firsts = np.unique(scored_items(domain, domain.gallery), return_index=True)
    records = [domain.gallery[place] for place in firsts]
    labels = {Path(r.path): (r.camera, r.tracklet, r.identity) for r in records}
    features = Upgrades(run).gallery(name, embedder.step, embedder.module)
    return features, [Path(record.path) for record in records], labels


def list_gallery(gallery: Path, tracks: bool = False) -> Labels:
    is_manifest = gallery.is_file() and gallery.suffix.lower() in (".csv", ".tsv", ".txt")
    labels: Labels
    if manifest := gallery if is_manifest else site_manifest(gallery):
        labels = {
            manifest.parent / row.path.replace("\\", "/"): (
                row.camera or None,
                # In a labelled manifest, each person's tracklets may count from 1.
                f"{row.person}/" * bool(row.person) + row.tracklet if row.tracklet else None,
                None,
                row.recording or None,
            )
            for row in read_rows(manifest)
        }
    else:
        labels = {
            path: (None, path.parent.relative_to(gallery).as_posix() if within else None)
            for path in list_images(gallery)
            for within in [tracks and gallery in path.parents[1:]]
        }
    if tracks and not any(own[1] for own in labels.values()):
        raise UserError(
            f"{gallery} shows no tracks. Give a track site, a manifest with a tracklet column, or "
            "a folder with a subfolder for each track."
        )
    return labels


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
