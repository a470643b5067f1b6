"""Features of files and folders, where a bad image is named and skipped."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins._utils.progress import with_progress
from lreid_plugins._utils.threads import in_threads
from lreid_plugins.data.loading.images import open_image, to_tensor
from lreid_plugins.data.readers.listing import walk_images
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.store.feature_files import write_feature_file
from lreid_plugins.store.outputs import check_output

log = logging.getLogger(__name__)

Paths = PathLike | Sequence[PathLike]


class Embedded(NamedTuple):
    features: Tensor
    paths: list[Path]
    skipped: list[Path]


def embed(
    model: ModelLike, paths: Paths, output: PathLike | None = None, *, overwrite: bool = False
) -> Embedded:
    """The features of image files. One that cannot be read is named in the log, and skipped.

    Args:
        model: a run's folder, or an `Embedder` for another step or device.
        paths: images, or folders that hold them at any depth.
        output: an .npz file to write `features` and `paths` into.
        overwrite: replace that file if it exists. Its images may be gone by now.
    """
    images = list_images(paths)
    if output:
        check_output(expanded(output), images, overwrite=overwrite)
    embedder = as_embedder(model)
    descriptors: list[Tensor] = []
    found = embed_readable(embedder, images, descriptors if output else None)
    if not found.paths:
        raise UserError("None of the images can be read.")
    if output:
        arrays = {"features": found.features.numpy(), "paths": np.array([*map(str, found.paths)])}
        arrays |= {"descriptors": torch.cat(descriptors).numpy()} if descriptors else {}
        write_feature_file(expanded(output), arrays, embedder.fingerprint)
    return found


def list_images(paths: Paths) -> list[Path]:
    def within(path: Path) -> list[Path]:
        if path.is_file():
            return [path]
        if not path.is_dir():
            raise UserError(f"There is no image or folder {path}. Check the path.")
        if images := [path / relative for relative in walk_images(path)]:
            return images
        raise UserError(f"{path} holds no JPEG, PNG or other readable images.")

    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return list(dict.fromkeys(image for path in given for image in within(expanded(path))))


def embed_readable(
    embedder: Embedder, paths: Sequence[Path], descriptors: list[Tensor] | None = None
) -> Embedded:
    read: list[Path] = []
    skipped: list[Path] = []

    def pixels(path: Path) -> Tensor | None:
        try:
            return to_tensor(open_image(path), embedder.image_size)
        except UserError as error:
            log.warning("Skipping %s.", error)
            return None

    def readable() -> Iterator[Tensor]:
        decoded = in_threads(pixels, paths, embedder.run.settings.eval.batch_size)
        for path, image in with_progress(zip(paths, decoded, strict=True), "embedding", len(paths)):
            (skipped if image is None else read).append(path)
            if image is not None:
                yield image

    batches = list(embedder.embed_resized(readable(), descriptors))
    return Embedded(torch.cat(batches) if batches else torch.empty(0), read, skipped)
