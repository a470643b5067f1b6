"""Work that the runs of one study need do only once: the first domain, and equal models' scores."""

import json
import logging
import shutil
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

from pydantic_core import to_jsonable_python

from lreid_plugins._utils import UserError, digest
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.options import describe_options, instantiate, option_values
from lreid_plugins.evaluation.matrix import Row
from lreid_plugins.models.factory import find_backbone
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.runs.trial import (
    TINY,
    Trial,
    after_the_first_epochs,
    can_share_its_start,
    claims_a_shared_start,
    take_over,
)
from lreid_plugins.store.checkpoint import read_checkpoint, write_checkpoint
from lreid_plugins.store.records import Setup
from lreid_plugins.store.result import load_result
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.setups import deciding
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.training.plugin import StrategyPlugin, trains_network
from lreid_plugins.training.trainer import ReIDTrainer

log = logging.getLogger(__name__)


def _without_methods(setup: Setup) -> dict[str, Any]:
    sources = {name: source for name, source in setup.sources.items() if name not in setup.options}
    return deciding(setup.model_copy(update={"options": {}, "sources": sources}))


def first_domain_methods(method: StrategyPlugin, setup: Setup) -> Sequence[StrategyPlugin]:
    """Those that train the first domain's epochs as it does. A third party's word is tested."""
    if method.name not in setup.sources or not claims_a_shared_start(method):
        return method.first_domain_methods()
    epochs = setup.parsed_settings().train.epochs_at(0)
    options = json.dumps(to_jsonable_python(option_values(method)))
    holds = _claim_holds(cast(Hashable, type(method)), options, epochs)
    return method.first_domain_methods() if holds else [method]


@cache
def _claim_holds(method_class: Any, options: str, epochs: int) -> bool:
    """With the run's own number of first epochs, since a method may begin to act in a late one."""
    method = instantiate(method_class, json.loads(options))
    schedule = {"train.epochs": 1, "train.first_epochs": epochs, "train.steps_per_epoch": 2}
    try:
        settings = build_settings(TINY, method.check_settings, schedule)
        trial = Trial(method, settings, find_backbone(Registry(), settings.model))
        if can_share_its_start(trial.train()):
            return True
        reason = "it says that it is idle then, and is not"
    except Exception as error:  # It may need another network, or real data.
        reason = f"it could not be tried on a tiny network ({error})"
    log.warning("%s trains its own first domain, since %s.", method.name, reason)
    return False


def first_step_file(
    study: StudyFolder, setup: Setup, seed: int, methods: Sequence[StrategyPlugin]
) -> Path:
    """Runs get the same file exactly if their first domain's epochs are the same."""
    active: list[Any] = [] if trains_network(methods) else ["no training"]
    for method in methods:
        for twin in first_domain_methods(method, setup):
            values = to_jsonable_python(option_values(twin))
            options = {o.name: values[o.name] for o in describe_options(twin) if o.affects_scores}
            active.append((twin.name, twin.revision, options, setup.sources.get(method.name)))
    return study.first_step(digest(_without_methods(setup), seed, active))


class Sharing:
    def __init__(self, study: Path, run: StoredRun, trainer: ReIDTrainer) -> None:
        self.study, self.run, self.trainer = StudyFolder(study), run, trainer
        self.file = first_step_file(self.study, run.setup, run.record.seed, trainer.reid.methods)

    def offer_first_step(self, state: dict[str, Any]) -> None:
        """Keep the state after the first domain's last epoch, before any end-of-domain work."""
        trainer = self.trainer
        if after_the_first_epochs(trainer) and not self.file.exists():
            optimizer = None if trainer.settings.train.restart else state["optimizer"]
            write_checkpoint(self.file, state | {"start": None, "optimizer": optimizer})

    def take_first_step(self) -> bool:
        """Put a trainer that has not begun where another run's first domain ended."""
        if not self.file.exists():
            return False
        try:
            shared = read_checkpoint(self.file)
        except UserError as error:
            log.warning("%s Training the first domain again.", error)
            return False
        methods, setup = self.trainer.reid.methods, self.run.setup
        active = [m.name for m in methods if m in first_domain_methods(m, setup)]
        take_over(self.trainer, shared, active)
        return True

    def take_scores(self, step: int, model: str) -> Row | None:
        """Another run's row for the same model on the same data, with its feature files."""
        folder, wanted = self.run.folder, _without_methods(self.run.setup)
        metrics = [spec.name for spec in self.trainer.evaluator.retrieval.specs]
        if self.run.record.own_network or self.run.foreign_methods:
            return None  # A third party's method is always watched while it is scored.
        for donor in self.study.runs():
            try:
                other = load_result(donor.path)
                row = other.matrix.rows.get(step)
                if (
                    row is None
                    or row.model != model
                    or not all(row.scores.values())
                    or other.matrix.metrics != metrics
                    or donor.record().own_network
                    or _without_methods(other.setup_record) != wanted
                ):
                    continue
                names = [*other.seen, *other.unseen] if step else []
                learned = other.matrix.stages[step - 1]
                files = [(donor.sample(step, name), folder.sample(step, name)) for name in names]
                files += [(donor.precisions(step, n), folder.precisions(step, n)) for n in names]
                files += [(donor.gallery(name), folder.gallery(name)) for name in learned if step]
                for source, target in files:
                    target.parent.mkdir(exist_ok=True)
                    shutil.copyfile(source, target)
            except (UserError, OSError):  # Scoring it again is always possible.
                continue
            return row
        return None
