"""`embed`: the features of files, and a file of them that an erasure can name."""

import torch
from torch import Tensor

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins.galleries.holders import holders_of
from lreid_plugins.inference.embedder import ModelLike, as_embedder
from lreid_plugins.inference.embedding import (
    Embedded,
    Paths,
    each_path,
    embed_readable,
    labels_of,
    list_images,
)
from lreid_plugins.store.ledger import enter
from lreid_plugins.store.outputs import check_output
from lreid_plugins.store.table import FeatureTable


def embed(
    model: ModelLike, paths: Paths, output: PathLike | None = None, *, overwrite: bool = False
) -> Embedded:
    """The features of image files. One that cannot be read is named in the log, and skipped.

    Args:
        model: a run, a model's folder, a hub id, or an `Embedder` for another step or device.
        paths: images, folders that hold them at any depth, track sites or manifests.
        output: an .npz file to write `features`, `paths` and any labels into.
        overwrite: replace that file if it exists. Its images may be gone by now.
    """
    listed = list_images(paths)
    if output:
        check_output(expanded(output), [*listed, *each_path(paths)], overwrite=overwrite)
    embedder = as_embedder(model)
    descriptors: list[Tensor] = []
    keeps_descriptors = bool(output) and embedder.module.metric is not None
    found = embed_readable(embedder, list(listed), descriptors if keeps_descriptors else None)
    if not found.paths:
        raise UserError("None of the images can be read.")
    if output:
        lasting = torch.cat(descriptors).numpy() if descriptors else None
        labels = labels_of(found.paths, listed)
        table = FeatureTable(found.features.numpy(), lasting, labels, embedder.fingerprint)
        run = embedder.run.folder if embedder.run else None
        enter(holders_of(found.paths, run), expanded(output), "vectors", None)
        table.write(expanded(output))
    return found
