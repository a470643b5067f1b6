"""Carrying a user's own features to a later step, and fitting the maps of an older run."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lreid_plugins._utils import PathLike, UserError, expanded, refuse
from lreid_plugins.evaluation.scoring import score_cell
from lreid_plugins.inference.assessment import stored_retrieval
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder, fingerprint_of
from lreid_plugins.inference.export import write_checked
from lreid_plugins.models.onnx_engine import traced
from lreid_plugins.models.parts import TwoParts
from lreid_plugins.models.upgrade_map import sample
from lreid_plugins.runs.stored import StoredDomains
from lreid_plugins.runs.upgrades import Upgrades, in_blocks, lasting
from lreid_plugins.store.feature_files import read_feature_file, write_feature_file
from lreid_plugins.store.outputs import check_output
from lreid_plugins.store.result import load_result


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
    is_file = isinstance(features, str | Path)
    if output:
        check_output(expanded(output), [expanded(features)] if is_file else [], overwrite=overwrite)
    arrays = (
        read_feature_file(expanded(features)) if is_file else {"features": np.asarray(features)}
    )
    embedder = as_embedder(model)
    step = step_of(embedder, arrays, from_step)
    upgraded = upgraded_features(embedder, arrays, step)
    if output:
        if (
            isinstance(embedder.module, TwoParts)
            and (rows := _descriptors(embedder, arrays)) is not None
        ):
            # So that the new file can be upgraded in its turn.
            maps = Upgrades(embedder.run).between(step, embedder.step, lasting(embedder.module))
            arrays["descriptors"] = in_blocks(maps, rows).half().numpy()
        arrays["features"] = upgraded.numpy()
        write_feature_file(expanded(output), arrays, embedder.fingerprint)
    return upgraded


def step_of(embedder: Embedder, arrays: dict[str, NDArray[Any]], stated: int | None) -> int:
    if "fingerprint" not in arrays:
        if stated is None and len(embedder.run.record.seen) == embedder.step == 1:
            return 1
        if stated is None:
            raise UserError("These features carry no fingerprint. Say their step with --from-step.")
        return stated
    run, wanted = embedder.run, str(arrays["fingerprint"])
    if wanted == embedder.fingerprint and stated in (None, embedder.step):
        return embedder.step
    rows = load_result(run.folder.path).matrix.rows
    steps = [
        step
        for step, row in rows.items()
        if wanted in (fingerprint_of(r.model, run.settings) for r in (row, *row.before_purge))
    ]
    if not steps and run.record.purged:  # Those models may not have been scored since.
        steps = [t for t in run.folder.saved_steps() if embedder.at(t).fingerprint == wanted]
    if not steps:
        raise UserError(f"These features are from another run than {run.folder.path}. Give theirs.")
    if stated is not None and stated not in steps:
        raise UserError(f"These features are from step {steps[-1]}, not {stated}.")
    return steps[-1] if stated is None else stated


def upgraded_features(embedder: Embedder, arrays: dict[str, NDArray[Any]], step: int) -> Tensor:
    if str(arrays.get("fingerprint")) == embedder.fingerprint and "features" in arrays:
        return torch.from_numpy(arrays["features"]).float()
    maps = Upgrades(embedder.run).between(step, embedder.step, embedder.module)
    width = _stored_width(embedder if step == embedder.step else embedder.at(step))
    vectors = arrays["descriptors"] if "descriptors" in arrays else arrays["features"]
    if isinstance(embedder.module, TwoParts) and _descriptors(embedder, arrays) is None:
        # A purge changes a step's metric, and only a fingerprint would tell whether it came since.
        is_current = step == embedder.step and not embedder.run.record.purged
        if not is_current or "fingerprint" in arrays:
            raise UserError(
                f"This model's features cannot be upgraded, but its descriptors of {width} values "
                "can. `embed` writes both, and so does a graph of `export --descriptors`."
            )
        maps, width = nn.Identity(), _width(embedder.module, embedder)
    if vectors.ndim != 2 or vectors.shape[1] != width or not np.isfinite(vectors).all():
        raise UserError(
            f"Give rows of {width} finite values, as step {step} has. These are {vectors.shape}."
        )
    return in_blocks(maps, vectors)


def _descriptors(embedder: Embedder, arrays: dict[str, NDArray[Any]]) -> NDArray[Any] | None:
    """A bare array is taken for them if it has their width."""
    if "descriptors" in arrays:
        return arrays["descriptors"]
    return arrays["features"] if arrays["features"].shape[-1] == _stored_width(embedder) else None


def _stored_width(embedder: Embedder) -> int:
    return _width(lasting(embedder.module), embedder)


@torch.no_grad()
def _width(module: nn.Module, embedder: Embedder) -> int:
    blank = torch.zeros(1, 3, *embedder.image_size, device=embedder.device)
    return module(blank).flatten(1).shape[1]


def export_maps(embedder: Embedder, path: Path, from_step: int) -> float:
    maps = Upgrades(embedder.run).between(from_step, embedder.step, embedder.module)
    earlier = embedder.at(from_step)
    rows = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    checks = [rows(count, _stored_width(earlier)) for count in (2, 1, 3)]
    notes = {"takes": earlier.fingerprint, "fingerprint": embedder.fingerprint}
    return write_checked(path, traced(maps, checks[0], "stored", ("batch",)), notes, maps, checks)


def fit_upgrades(
    model: ModelLike, *, data_root: PathLike | None = None, moved: Any = ()
) -> list[int]:
    """Fit the maps that a run lacks, and score its stored galleries. Returns their steps.

    Args:
        model: a run's folder, or an `Embedder` for a device or plugins.
        data_root: where the named data sets are now. Those steps' training images must exist.
        moved: where own domains are now, as NAME=PATH.
    """
    last = as_embedder(model)
    run, upgrades = last.run, Upgrades(last.run)
    places = StoredDomains(run, data_root, moved)
    steps = [t for t in range(2, last.step + 1) if not run.folder.upgrade(t).exists()]
    steps = [] if upgrades.is_own else steps
    with run.folder.locked():
        for step in steps:
            split, domain = places.restore(run.record.seen[step - 1])
            records = [domain.train[place] for place in sample(len(domain.train))]
            refuse(
                f"Step {step}'s training images are gone or changed:",
                split.changes(domain, records),
            )
            upgrades.write(
                step, *(last.at(t).embed_records(domain, records) for t in (step - 1, step))
            )
        result = load_result(run.folder.path)
        row = result.matrix.rows[last.step]
        for name in result.matrix.learned_by(last.step - 1) if steps else ():
            try:
                domain = places.restore(name)[1]
                retrieval = stored_retrieval(last, domain, upgraded=True)
            except UserError:  # Its queries are gone, so it stays null.
                continue
            row.stored[name] = score_cell(retrieval, run.registry.values("metrics"))
        result.write()
    return steps
