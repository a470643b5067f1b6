"""Work that the runs of one study need do only once: the first domain, and equal models' scores."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lreid_plugins._utils import UserError, digest
from lreid_plugins.config.options import describe_options, option_values
from lreid_plugins.evaluation.matrix import Row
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


def first_step_file(
    study: StudyFolder, setup: Setup, seed: int, methods: Sequence[StrategyPlugin]
) -> Path:
    """Runs get the same file exactly if their first domain's epochs are the same."""
    active: list[Any] = [] if trains_network(methods) else ["no training"]
    for method in methods:
        for twin in method.first_domain_methods():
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
        epochs_done = trainer.finished_recipe_epochs == trainer.train_epochs
        at_end = (
            not trainer.finished_steps
            and epochs_done
            and not trainer.reid.phases.is_past_the_domain
        )
        if at_end and trainer.train_epochs and not self.file.exists():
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
        active = [m.name for m in self.trainer.reid.methods if m in m.first_domain_methods()]
        plugins = {name: state for name, state in shared["plugins"].items() if name in active}
        start = self.trainer.state_dict() | {"evaluator": None}
        self.trainer.load_state_dict(shared | {"plugins": plugins, "start": start})
        return True

    def take_scores(self, step: int, model: str) -> Row | None:
        """Another run's row for the same model on the same data, with its feature files."""
        folder, wanted = self.run.folder, _without_methods(self.run.setup)
        metrics = [spec.name for spec in self.trainer.evaluator.retrieval.specs]
        for donor in () if self.run.record.own_network else self.study.runs():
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
                own = other.matrix.stages[step - 1]
                files = [(donor.sample(step, name), folder.sample(step, name)) for name in names]
                files += [(donor.precisions(step, n), folder.precisions(step, n)) for n in names]
                files += [(donor.gallery(name), folder.gallery(name)) for name in own if step]
                for source, target in files:
                    target.parent.mkdir(exist_ok=True)
                    shutil.copyfile(source, target)
            except (UserError, OSError):  # Scoring it again is always possible.
                continue
            return row
        return None
