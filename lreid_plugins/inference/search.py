"""Ranking a folder of images against queries, with its features kept for next time."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lreid_plugins._utils import TrainingError, UserError, seed_for
from lreid_plugins.data.readers.listing import walk_images
from lreid_plugins.inference.embedder import Embedder
from lreid_plugins.store.features import read_arrays, write_arrays

log = logging.getLogger(__name__)


class Match(NamedTuple):
    path: Path
    distance: float


def list_images(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UserError(f"There is no image or folder {path}. Check the path.")
    if images := [path / relative for relative in walk_images(path)]:
        return images
    raise UserError(f"{path} holds no JPEG, PNG, BMP or WebP images.")


def search(embedder: Embedder, query: Path, gallery: Path, top: int) -> dict[Path, list[Match]]:
    """The nearest gallery images of each query."""
    queries, images = list_images(query), list_images(gallery)
    query_features = embedder.embed(queries)
    features = _gallery_features(embedder, images, embedder.run.folder.search(gallery))
    matches = {}
    for start in range(0, len(queries), 64):
        rows = embedder.distances(query_features[start : start + 64], features)
        for path, row in zip(queries[start:], rows, strict=False):
            nearest = row.argsort(stable=True)[:top].tolist()
            matches[path] = [Match(images[index], row[index].item()) for index in nearest]
    return matches


def _key(path: Path) -> int:
    if not path.is_file():
        raise UserError(f"{path}: no such image file")
    status = path.stat()
    return seed_for(str(path.absolute()), status.st_size, status.st_mtime_ns)


def _gallery_features(embedder: Embedder, images: Sequence[Path], store: Path) -> Tensor:
    """Only images that are new or changed are embedded."""
    model, keys = seed_for(embedder.fingerprint), [_key(path) for path in images]
    known: dict[int, Tensor] = {}
    try:
        stored = read_arrays(store) if store.exists() else None
    except UserError as error:
        stored = None
        log.warning("%s Embedding the gallery again.", error)
    if stored and stored["model"][0] != model:
        log.info("The gallery's stored features are from another model. Embedding it again.")
    elif stored:
        known = dict(
            zip(stored["keys"].tolist(), torch.from_numpy(stored["features"]), strict=True)
        )
    new = {key: path for key, path in zip(keys, images, strict=True) if key not in known}
    log.info("Gallery: %d images embedded, %d reused.", len(new), len(images) - len(new))
    if new:
        known |= dict(zip(new, embedder.embed(list(new.values())), strict=True))
    features = torch.stack([known[key] for key in keys])
    if new or len(known) > len(keys):
        try:
            write_arrays(
                store, model=np.array([model]), keys=np.array(keys), features=features.numpy()
            )
        except TrainingError as error:
            log.warning("The gallery's features are not kept. %s", error)
    return features
