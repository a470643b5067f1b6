"""Carrying a user's own features to a later step."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins.compute.onnx_engine import traced
from lreid_plugins.galleries.maps import Upgrades, in_blocks
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.export import write_checked
from lreid_plugins.models.encoder import fingerprint_of
from lreid_plugins.store.outputs import check_output
from lreid_plugins.store.result import load_result
from lreid_plugins.store.run import CPU
from lreid_plugins.store.table import FeatureTable


def upgrade(
    model: ModelLike,
    features: Any,
    output: PathLike | None = None,
    *,
    from_step: int | None = None,
    overwrite: bool = False,
) -> Tensor:
    """An earlier step's features, made comparable with this model's.

    Args:
        model: a run's folder, or an `Embedder` for a step other than the last.
        features: a file that `embed` wrote, or an array. One of another run is refused.
        output: a new .npz file for them, with the other arrays of the old one.
        from_step: the step that made them. It is needed if they carry no fingerprint.
        overwrite: replace `output` if it exists.
    """
    files = [expanded(features)] if isinstance(features, str | Path) else []
    if output:
        check_output(expanded(output), files, overwrite=overwrite)
    table = FeatureTable.read(files[0]) if files else FeatureTable(np.asarray(features))
    table = upgraded(as_embedder(model), table, from_step, with_descriptors=bool(output))
    if output:
        table.write(expanded(output))
    return torch.as_tensor(table.features).float()


def upgraded(
    embedder: Embedder, table: FeatureTable, from_step: int | None, with_descriptors: bool = False
) -> FeatureTable:
    """With this model's features and, if asked, descriptors that can be upgraded in their turn."""
    is_current = table.fingerprint == embedder.fingerprint and from_step in (None, embedder.step)
    if is_current and table.features is not None:
        return table
    encoder = embedder.module
    step = embedder.step if is_current else _step_of(embedder, table, from_step)
    run = embedder.run
    then = encoder if run is None or step == embedder.step else run.encoder(step, CPU)
    width, feature_width = then.widths()
    vectors = table.lasting
    maps = nn.Sequential()
    if encoder.metric is not None and table.descriptors is None and vectors.shape[-1] != width:
        # A purge changes a step's metric, and only a fingerprint would tell whether it came since.
        if step != embedder.step or table.fingerprint or (run and run.record.purged):
            raise UserError(
                f"This model's features cannot be upgraded, but its descriptors of {width} values "
                "can. `embed` writes both, and so does a graph of `export --descriptors`."
            )
        _check_rows(vectors, feature_width, step)
        return replace(table, fingerprint=embedder.fingerprint)

    _check_rows(vectors, width, step)
    if run:
        maps = Upgrades(run).between(step, embedder.step, encoder.metric)
    elif encoder.metric is not None:
        maps = nn.Sequential(deepcopy(encoder.metric).cpu())
    descriptors = None
    if with_descriptors and encoder.metric is not None:
        descriptors = in_blocks(maps[:-1], vectors).half().numpy()
    features = in_blocks(maps, vectors).numpy()
    return FeatureTable(features, descriptors, table.labels, embedder.fingerprint)


def _check_rows(vectors: Any, width: int, step: int) -> None:
    if vectors.ndim != 2 or vectors.shape[1] != width or not np.isfinite(vectors).all():
        raise UserError(
            f"Give rows of {width} finite values, as step {step} has. These are {vectors.shape}."
        )


def _step_of(embedder: Embedder, table: FeatureTable, stated: int | None) -> int:
    if table.fingerprint is None and stated is None:
        if embedder.run and len(embedder.run.record.seen) == embedder.step == 1:
            return 1
        raise UserError("These features carry no fingerprint. Say their step with --from-step.")
    if table.fingerprint is None and stated == embedder.step:
        return embedder.step
    run = embedder.own_run("another model's features")
    if table.fingerprint is None and stated is not None:
        return stated
    steps = [
        step
        for step, row in load_result(run.folder.path).matrix.rows.items()
        for each in (row, *row.before_purge)
        if fingerprint_of(each.model, run.settings) == table.fingerprint
    ]
    if not steps and run.record.purged:  # Those models may not have been scored since.
        saved = run.folder.saved_steps()
        steps = [t for t in saved if run.encoder(t, CPU).fingerprint == table.fingerprint]
    if not steps:
        raise UserError(f"These features are from another run than {run.folder.path}. Give theirs.")
    if stated is not None and stated not in steps:
        raise UserError(f"These features are from step {steps[-1]}, not {stated}.")
    return steps[-1] if stated is None else stated


def export_maps(embedder: Embedder, path: Path, from_step: int) -> float:
    run = embedder.own_run("the maps between steps")
    maps = Upgrades(run).between(from_step, embedder.step, embedder.module.metric)
    earlier = run.encoder(from_step, CPU)
    generator = torch.Generator().manual_seed(0)
    checks = [torch.rand(count, earlier.widths()[0], generator=generator) for count in (2, 1, 3)]
    notes = {"takes": earlier.fingerprint, "fingerprint": embedder.fingerprint}
    return write_checked(path, traced(maps, checks[0], "stored", ("batch",)), notes, maps, checks)
