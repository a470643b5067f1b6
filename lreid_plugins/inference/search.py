"""Ranking a folder of images against queries, with its features kept for next time."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lreid_plugins._utils import TrainingError, UserError, seed_for
from lreid_plugins.data.loading.images import in_threads, open_image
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
    raise UserError(f"{path} holds no JPEG, PNG or other readable images.")


def search(
    embedder: Embedder, queries: Sequence[Path], gallery: Path, images: Sequence[Path], top: int
) -> dict[Path, list[Match]]:
    """The nearest of the gallery's `images` to each query. A bad image is named and skipped."""
    asking = _embed_readable(embedder, queries)
    found = _gallery_features(embedder, images, embedder.run.folder.search(gallery))
    if not (asking and found):
        raise UserError(f"No image of the {'gallery' if asking else 'query'} can be read.")
    queries, images = list(asking), list(found)
    query_features, features = (torch.stack(list(side.values())) for side in (asking, found))
    matches = {}
    for start in range(0, len(queries), 64):
        rows = embedder.distances(query_features[start : start + 64], features)
        for path, row in zip(queries[start:], rows, strict=False):
            nearest = row.argsort(stable=True)[:top].tolist()
            matches[path] = [Match(images[index], row[index].item()) for index in nearest]
    return matches


def _embed_readable(embedder: Embedder, paths: Sequence[Path]) -> dict[Path, Tensor]:
    def opened(path: Path) -> Image.Image | None:
        try:
            return open_image(path)
        except UserError as error:
            log.warning("Skipping %s.", error)
            return None

    features: dict[Path, Tensor] = {}
    size = embedder.run.settings.eval.batch_size
    for start in range(0, len(paths), size):
        chunk = paths[start : start + size]
        images = {
            p: image for p, image in zip(chunk, in_threads(opened, chunk), strict=True) if image
        }
        if images:
            features.update(zip(images, embedder.embed(list(images.values())), strict=True))
    return features


def _key(path: Path) -> int:
    status = path.stat() if path.exists() else path.lstat()
    return seed_for(str(path.absolute()), status.st_size, status.st_mtime_ns)


def _gallery_features(
    embedder: Embedder, images: Sequence[Path], store: Path
) -> dict[Path, Tensor]:
    """Only images that are new or changed are embedded."""
    model, keys = seed_for(embedder.fingerprint), {path: _key(path) for path in images}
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
    reused = {path: known[key] for path, key in keys.items() if key in known}
    new = _embed_readable(embedder, [path for path in images if path not in reused])
    log.info("Gallery: %d images embedded, %d reused.", len(new), len(reused))
    either = reused | new
    found = {path: either[path] for path in images if path in either}
    if found and (new or len(known) > len(reused)):
        features, kept = torch.stack(list(found.values())), [keys[path] for path in found]
        try:
            write_arrays(
                store, model=np.array([model]), keys=np.array(kept), features=features.numpy()
            )
        except TrainingError as error:
            log.warning("The gallery's features are not kept. %s", error)
    return found
