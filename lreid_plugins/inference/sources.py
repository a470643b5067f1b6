"""Where a model comes from: a step of a run, a folder of `export --model`, or a model hub."""

import logging
from pathlib import Path
from typing import NamedTuple

import torch

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.models.hub import HubModel, is_hub_id
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.model_folder import CONFIG, WEIGHTS, ModelConfig, read_model
from lreid_plugins.store.result import last_good_step
from lreid_plugins.store.run import StoredRun

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    encoder: Encoder
    step: int
    run: StoredRun | None
    sites: list[str]


def load(
    source: PathLike, step: int | None, registry: Registry, device: torch.device, reuse_edited: bool
) -> Loaded:
    if RunFolder(source).exists():
        return _from_run(StoredRun(source, registry, reuse_edited=reuse_edited), step, device)
    config_file, weights = _files_of(source)
    config = ModelConfig.read(config_file)
    if step not in (None, config.step):
        raise UserError(f"{source} is the model of step {config.step}. Other steps are in its run.")
    return Loaded(read_model(config, weights, registry, device), config.step, None, config.sites)


def _from_run(run: StoredRun, asked: int | None, device: torch.device) -> Loaded:
    run.folder.tidy()
    steps = run.folder.saved_steps()
    step = last_good_step(run.folder) if asked is None else asked
    if asked is None and step < max(steps, default=0):
        log.warning("Step %d was never scored. Using step %d.", max(steps), step)
    if step not in steps:
        known = f"Its steps are {min(steps)} to {max(steps)}." if steps else "It has none yet."
        raise UserError(f"{run.folder.path} has no model for step {step}. {known}")
    return Loaded(run.encoder(step, device), step, run, run.sites_in_model(step))


def _files_of(source: PathLike) -> tuple[Path, Path]:
    folder = expanded(source)
    if (folder / CONFIG).is_file():
        return folder / CONFIG, folder / WEIGHTS
    # A mistyped runs/NAME looks like a hub id too, and must not be sent there.
    if isinstance(source, str) and is_hub_id(source) and not folder.parent.exists():
        advice = f"with its {CONFIG} into one folder, and give that. Or check the path."
        model = HubModel(source, [WEIGHTS], advice)
        config = model.other_file(CONFIG)
        if config is None:
            raise UserError(f"{source} on the hub has no {CONFIG}, so it is no exported model.")
        return config, model.file
    raise UserError(f"{source} is not a run, a model's folder or a hub id. Check the path.")
