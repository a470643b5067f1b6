"""Ranking a gallery against queries."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins.evaluation.scoring import numbered, scored_items
from lreid_plugins.galleries.database import is_gallery, opened
from lreid_plugins.galleries.finding import Filters, Match, find
from lreid_plugins.galleries.maps import Upgrades
from lreid_plugins.galleries.nearest import near_limits, nearest, nearest_tracks
from lreid_plugins.galleries.upgrading import upgraded
from lreid_plugins.inference.embedder import Channels, Embedder, ModelLike, as_embedder
from lreid_plugins.inference.embedding import (
    embed_readable,
    labels_of,
    list_images,
)
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.table import FeatureTable
from lreid_plugins.tracks.site import TrackName


def search(
    model: ModelLike,
    query: Any,
    gallery: PathLike | None = None,
    *,
    stored: str | None = None,
    top: int = 10,
    tracks: bool = False,
    from_step: int | None = None,
    cameras: str | Sequence[str] = (),
    after: object = None,
    before: object = None,
    channels: Channels | None = None,
) -> dict[Any, list[Match]]:
    """Each query's nearest images, nearest first. A bad image is named in the log, and skipped.

    Args:
        model: a run, a model's folder, a hub id, or an `Embedder` for another step or device.
        query: images or folders of them, or arrays as `Embedder.embed` takes them. The result has
            each by its path, or by its place among the arrays.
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
        channels: of arrays: "rgb", or "bgr" as OpenCV has them.
    """
    if top < 1:
        raise UserError(f"top={top} must be at least 1.")
    if (gallery is None) == (stored is None):
        raise UserError("Give either a gallery, or --stored DOMAIN.")
    place = expanded(gallery or "")
    filters = Filters([cameras] if isinstance(cameras, str) else cameras, after, before)
    in_a_gallery = is_gallery(place)
    if not in_a_gallery and (filters.cameras or after is not None or before is not None):
        raise UserError("--camera, --after and --before need a file of `gallery add`.")
    is_folder = gallery and not (in_a_gallery or is_feature_file(place))
    listed = list_images(place) if is_folder else {}
    embedder = as_embedder(model)
    keys, queries = embed_queries(embedder, query, channels)
    if in_a_gallery:
        with opened(place) as store:
            store.check_model(embedder)
            return dict(zip(keys, find(store, queries, filters, top, tracks), strict=True))

    if stored is not None:
        table = _stored_gallery(embedder, stored)
    elif is_feature_file(place):
        table = upgraded(embedder, FeatureTable.read(place), from_step)
    else:
        features, paths, _ = embed_readable(embedder, list(listed))
        table = FeatureTable(features.numpy(), labels=labels_of(paths, listed))
    if not len(table):
        raise UserError("No image of the gallery can be read.")
    if tracks:
        table = _with_tracks(table, place if listed else None)
    return dict(zip(keys, _in_table(table, queries, top, tracks, embedder.distance), strict=True))


def embed_queries(
    embedder: Embedder, query: Any, channels: Channels | None
) -> tuple[list[Any], Tensor]:
    """Their features, and what each is known by: its path or, for an array, its place."""
    each = query if isinstance(query, list | tuple) else [query]
    if not all(isinstance(item, str | os.PathLike) for item in each):
        features = embedder.embed(query, channels=channels)
        return list(range(len(features))), features
    asking = embed_readable(embedder, list(list_images(query)))
    if not asking.paths:
        raise UserError("No image of the query can be read.")
    return asking.paths, asking.features


def _in_table(
    table: FeatureTable, queries: Tensor, top: int, by_track: bool, distance: str
) -> list[list[Match]]:
    features = torch.as_tensor(table.features).float()
    if by_track:
        track_of = torch.from_numpy(numbered(_track_keys(table)))
        order = track_of.argsort(stable=True)
        sizes = track_of.bincount().tolist()
        distances, places = nearest_tracks(queries, features[order], sizes, top, distance)
        rows = order[places]
    else:
        distances, rows = nearest(queries, features, top, distance)
    limits = near_limits(queries, features, len(sizes) if by_track else len(features), distance)

    def match(how_far: float, row: int, limit: float | None) -> Match:
        camera, tracklet, person, recording = (
            table.label(name, row) for name in ("cameras", "tracklets", "persons", "recordings")
        )
        name = (
            str(TrackName(camera, recording, tracklet))
            if camera and recording and tracklet
            else None
        )
        path = Path(table.label("paths", row) or str(row))
        near = None if limit is None else how_far < limit
        return Match(path, how_far, camera, tracklet, person, recording, None, name, near)

    return [
        [match(*pair, limit) for pair in zip(of_query.tolist(), own_rows.tolist(), strict=True)]
        for of_query, own_rows, limit in zip(distances, rows, limits, strict=True)
    ]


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
