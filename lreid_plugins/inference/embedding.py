"""Features of files and folders, where a bad image is named and skipped."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins._utils.progress import with_progress
from lreid_plugins._utils.threads import in_threads
from lreid_plugins.data.loading.images import open_image
from lreid_plugins.data.readers.listing import walk_images
from lreid_plugins.data.readers.manifest import site_manifest
from lreid_plugins.data.readers.manifest_rows import Row, read_rows
from lreid_plugins.inference.embedder import Embedder

log = logging.getLogger(__name__)

Paths = PathLike | Sequence[PathLike]
Listed = Mapping[Path, Row | None]
"""Images, each with its row if a manifest lists it."""
MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")


class Embedded(NamedTuple):
    features: Tensor
    paths: list[Path]
    skipped: list[Path]


def each_path(paths: Paths) -> list[Path]:
    return list(map(expanded, [paths] if isinstance(paths, str | os.PathLike) else paths))


def list_images(paths: Paths) -> Listed:
    listed: dict[Path, Row | None] = {}
    for path in each_path(paths):
        is_manifest = path.is_file() and path.suffix.lower() in MANIFEST_SUFFIXES
        if manifest := path if is_manifest else site_manifest(path):
            rows = read_rows(manifest)
            listed |= {manifest.parent / row.path.replace("\\", "/"): row for row in rows}
        elif path.is_file():
            listed.setdefault(path)
        elif not path.is_dir():
            raise UserError(f"There is no image or folder {path}. Check the path.")
        elif not (images := [path / relative for relative in walk_images(path)]):
            raise UserError(f"{path} holds no JPEG, PNG or other readable images.")
        else:
            listed |= {image: listed.get(image) for image in images}
    return listed


def labels_of(paths: Sequence[Path], listed: Listed) -> dict[str, np.ndarray]:
    """A table's labels. One that no image has is left out."""
    labels = {"paths": np.array([str(path) for path in paths])}
    for name in ("person", "camera", "recording", "tracklet"):
        values = [getattr(listed[path], name, "") for path in paths]
        if any(values):
            labels[f"{name}s"] = np.array(values)
    return labels


def embed_readable(
    embedder: Embedder, paths: Sequence[Path], descriptors: list[Tensor] | None = None
) -> Embedded:
    """Each batch's descriptors are added to `descriptors`, in half precision."""
    read: list[Path] = []
    skipped: list[Path] = []

    def pixels(path: Path) -> Tensor | None:
        try:
            return embedder.resized(open_image(path))
        except UserError as error:
            log.warning("Skipping %s.", error)
            return None

    def readable() -> Iterator[Tensor]:
        decoded = in_threads(pixels, paths, embedder.settings.eval.batch_size)
        for path, image in with_progress(zip(paths, decoded, strict=True), "embedding", len(paths)):
            if image is None:
                skipped.append(path)
            else:
                read.append(path)
                yield image

    batches = []
    for rows in embedder.describe(readable()):
        batches.append(embedder.features_of(rows))
        if descriptors is not None:
            descriptors.append(rows.half().cpu())
    return Embedded(torch.cat(batches) if batches else torch.empty(0), read, skipped)
