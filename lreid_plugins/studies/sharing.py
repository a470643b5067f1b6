"""Work that the runs of one study need do only once: the first domain, and equal models' scores."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lreid_plugins._utils.errors import UserError
from lreid_plugins._utils.hashing import digest
from lreid_plugins.config.options import option_values
from lreid_plugins.evaluation.matrix import Row
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.result import load_result
from lreid_plugins.store.setups import deciding
from lreid_plugins.training.checkpoint import read_checkpoint, write_checkpoint
from lreid_plugins.training.plugin import StrategyPlugin, revision_of
from lreid_plugins.training.trainer import ReIDTrainer

log = logging.getLogger(__name__)

SHARED = "shared"


def _without_methods(setup: dict[str, Any]) -> dict[str, Any]:
    sources = {k: v for k, v in setup["sources"].items() if k not in setup["options"]}
    return deciding(setup | {"options": {}, "revisions": {}, "sources": sources})


def first_step_file(
    study: Path, setup: dict[str, Any], seed: int, methods: Sequence[StrategyPlugin]
) -> Path:
    """Runs get the same file exactly if their first domain's epochs are the same."""
    active = [
        [twin.name, to_jsonable_python(option_values(twin)), setup["sources"].get(method.name)]
        + [revision_of(twin)] * (revision_of(twin) != 1)
        for method in methods
        for twin in method.first_domain_methods()
    ]
    return study / SHARED / f"first-step-{digest(_without_methods(setup), seed, active)}.pt"


class Sharing:
    def __init__(self, study: Path, manifest: dict[str, Any], trainer: ReIDTrainer) -> None:
        self.study, self.manifest, self.trainer = study, manifest, trainer
        self.file = first_step_file(
            study, manifest["setup"], manifest["seed"], trainer.reid.methods
        )

    def offer_first_step(self, state: dict[str, Any]) -> None:
        """Keep the state after the first domain's last epoch, before any end-of-domain work."""
        trainer = self.trainer
        at_end = trainer.finished_steps == 0 and trainer.finished_epochs == trainer.train_epochs
        if at_end and not self.file.exists():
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

    def take_scores(self, step: int, model: str, folder: RunFolder) -> Row | None:
        """Another run's row for the same model on the same data, with its feature files."""
        if self.manifest["own_network"]:
            return None
        wanted = _without_methods(self.manifest["setup"])
        metrics = [spec.name for spec in self.trainer.evaluator.retrieval.specs]
        for path in sorted(self.study.glob("*/seed-*/results.json")):
            try:
                other, donor = load_result(path), RunFolder(path.parent)
                row = other.matrix.rows.get(step)
                if (
                    row is None
                    or row.model != model
                    or not all(row.scores.values())
                    or other.matrix.metrics != metrics
                    or donor.manifest()["own_network"]
                    or _without_methods(other.setup) != wanted
                ):
                    continue
                names = [*other.seen, *other.unseen] if step else []
                own = other.seen if other.matrix.joint else other.seen[step - 1 : step]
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
