"""Carrying a run on from wherever its folder stands. Starting, resuming and extending are one."""

import csv
import io
import logging
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from avalanche.logging import TensorboardLogger

from lreid_plugins.data.domain import Domain
from lreid_plugins.data.streams import build_scenario
from lreid_plugins.errors import Interrupted, TrainingError
from lreid_plugins.escaping import csv_text
from lreid_plugins.evaluation.matrix import ScoreMatrix
from lreid_plugins.files import PathLike, write_bytes
from lreid_plugins.runs.folder import environment
from lreid_plugins.runs.progress import PeakMemory, ProgressDisplay
from lreid_plugins.runs.result import Result, load_result
from lreid_plugins.runs.scorer import Scorer
from lreid_plugins.runs.sharing import Sharing
from lreid_plugins.runs.stored import StoredDomains, StoredRun
from lreid_plugins.training import ledger
from lreid_plugins.training.checkpoint import read_checkpoint, size_in_bytes, write_checkpoint
from lreid_plugins.training.devices import resolve_device
from lreid_plugins.training.trainer import ReIDTrainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Conditions:
    """How a run is carried out this time. None of it changes the scores."""

    device: str | None = None
    data_root: PathLike | None = None
    moved: Sequence[PathLike | Domain] = ()
    deadline: float | None = None
    """A `time.time()` after which the next checkpoint is the last."""
    reuse_edited: bool = False
    bars: bool = True
    study: Path | None = None


def finished_result(run: StoredRun) -> Result | None:
    if not run.folder.results.exists():
        return None
    result = load_result(run.folder.path)
    return result if result.finished and result.seen == run.manifest["seen"] else None


def finish(run: StoredRun, conditions: Conditions, checked: Sequence[Domain] = ()) -> Result:
    if result := finished_result(run):
        log.info("%s is already finished.", run.folder.path)
        return result
    with run.folder.locked():
        return finished_result(run) or carry_on(run, conditions, checked)


def carry_on(run: StoredRun, conditions: Conditions, checked: Sequence[Domain] = ()) -> Result:
    """The caller holds the lock. `checked` are all the run's domains, if they were just read."""
    try:
        return Runner(run, conditions, checked).finish()
    except (KeyboardInterrupt, Interrupted) as error:
        words = ["lreid-bench", "resume", str(run.folder.path)]
        words += [word for file in run.registry.plugin_files for word in ("--plugin", str(file))]
        raise Interrupted(f"Stopped, unfinished. To go on: {shlex.join(words)}") from error
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise TrainingError(
            "Memory ran out. The checkpoints are whole: resume on a device with more, or start a "
            "run with a smaller train.identities_per_batch, eval.batch_size or data.cache_mb."
        ) from error


class Runner:
    def __init__(self, run: StoredRun, conditions: Conditions, checked: Sequence[Domain]) -> None:
        self.run, self.conditions = run, conditions
        self.folder, self.manifest = run.folder, run.manifest
        self.device = resolve_device(conditions.device)
        run.check_sources(conditions.reuse_edited)

        earlier = load_result(self.folder.path) if self.folder.results.exists() else None
        seen, unseen, joint = (self.manifest[key] for key in ("seen", "unseen", "joint"))
        rows = earlier.matrix.rows if earlier else {}
        self.matrix = ScoreMatrix(list(seen), list(unseen), rows, joint)
        self.trainer = self._restore_trainer()
        study = conditions.study
        self.sharing = Sharing(study, self.manifest, self.trainer) if study else None

        learned = (
            len(seen) if joint and self.trainer.finished_steps else self.trainer.finished_steps
        )
        domains = {domain.name: domain for domain in checked} or self._find_domains(learned)
        self.scenario = build_scenario(
            [domains[name] for name in seen],
            [domains[name] for name in unseen],
            run.settings.data,
            self.trainer.model.num_identities,
            already_learned=learned,
        )
        self.scorer = Scorer(run, self.scenario, self.matrix, self.sharing)
        self.scorer.connect(self.trainer)
        title = f"{self.manifest['label']}, seed {self.manifest['seed']}"
        if any(facts["generated"] for facts in run.setup["domains"].values()):
            title += " (generated data)"
        self.progress = ProgressDisplay(title, conditions.bars)
        self.memory = PeakMemory(earlier.cost["peak_memory_bytes"] if earlier else 0)
        self.trainer.plugins += [self.progress, self.memory]

    def finish(self) -> Result:
        trainer, stream = self.trainer, self.scenario.train_stream
        board = TensorboardLogger(self.folder.path / "tensorboard")
        trainer.evaluator.loggers = [board]
        with self.progress.bars, board.writer:
            if not self.folder.resume_points():
                self._save()
            if trainer.finished_steps not in self.matrix.rows:
                self._score()
            untouched = trainer.finished_steps == trainer.finished_epochs == 0
            if self.sharing and untouched and self.sharing.take_first_step():
                log.info("%s: sharing the first domain's training.", self.progress.title)
            self.progress.expect(self._iterations_left())
            for experience in [stream] if self.manifest["joint"] and len(stream) else stream:
                trainer.train(experience)
                self._score()
                if not self._result().finished:
                    self._stop_if_late()
        self.folder.prune(self.folder.resume_point(trainer.finished_steps, 0), 1, 0)
        return self._result()

    def _restore_trainer(self) -> ReIDTrainer:
        state, model = self.folder.newest_state(), self.run.blank_model()
        if state is None:
            model.load_state_dict(read_checkpoint(self.folder.start)["model"])
        trainer = ReIDTrainer(
            model=model,
            plugins=self.run.methods(),
            settings=self.run.settings,
            seed=self.manifest["seed"],
            device=self.device,
            on_checkpoint=self._checkpoint,
        )
        if state is not None:
            trainer.load_state_dict(state)
            steps, epochs = trainer.finished_steps, trainer.finished_epochs
            place = f"epoch {epochs} of step {steps + 1}" if epochs else f"step {steps}"
            log.info("Going on after %s.", place)
        return trainer

    def _find_domains(self, learned: int) -> dict[str, Domain]:
        """Finished domains may be gone. Those still to be learned or first scored may not."""
        seen, scored = self.manifest["seen"], self.trainer.finished_steps in self.matrix.rows
        tested = set(seen[learned if scored else max(0, learned - 1) :])
        if not self.manifest["extended_after"]:
            tested |= set(self.manifest["unseen"]) - set(self.manifest["purged"])
        stored = StoredDomains(self.run, self.conditions.data_root, self.conditions.moved)
        return stored.usable(must_train=seen[learned:], must_test=tested)

    def _iterations_left(self) -> int:
        train, trainer = self.run.settings.train, self.trainer
        total = 0
        for place, experience in enumerate(self.scenario.train_stream):
            epochs = train.epochs_at(trainer.finished_steps + place)
            epochs -= 0 if place else trainer.finished_epochs
            total += epochs * train.epoch_length(len(experience.dataset))
        return total

    def _checkpoint(self, trainer: ReIDTrainer) -> None:
        self._save()
        if trainer.finished_epochs:
            self._stop_if_late()

    def _stop_if_late(self) -> None:
        if self.conditions.deadline is not None and time.time() > self.conditions.deadline:
            raise Interrupted

    def _save(self) -> None:
        steps, epochs = self.trainer.finished_steps, self.trainer.finished_epochs
        state = self.trainer.state_dict()
        state["evaluator"] = None  # results.json has the scores.
        if self.sharing:
            self.sharing.offer_first_step(state)
        if not epochs:
            plugins = {name: state["plugins"][name] for name in self.manifest["own_network"]}
            for_use: dict[str, Any] = {"plugins": plugins, "optimizer": None, "losses": []}
            write_checkpoint(self.folder.model(steps), state | for_use)
        text = io.StringIO()
        rows = [(*row[:3], csv_text(row[3]), row[4]) for row in state["losses"]]
        csv.writer(text).writerows([ledger.COLUMNS, *rows])
        write_bytes(self.folder.losses, text.getvalue().encode())
        write_checkpoint(self.folder.resume_point(steps, epochs), state)
        self.folder.prune(
            self.folder.resume_point(steps, epochs), 2, self.manifest["extended_after"]
        )

    def _score(self) -> None:
        self.scorer.score(self.trainer)
        self._result().write()
        self.scorer.drop_outdated_samples()

    def _result(self) -> Result:
        methods = self.trainer.reid.methods
        cost: dict[str, Any] = {
            "train_seconds": round(self.trainer.seconds["wall"], 1),
            "train_cpu_seconds": round(self.trainer.seconds["cpu"], 1),
            "peak_memory_bytes": self.memory.bytes,
            "model_bytes": size_in_bytes(self.trainer.model.state_dict()),
            "method_bytes": size_in_bytes([method.state_dict() for method in methods]),
            "stores_images": any(method.stores_images for method in methods),
        }
        strategy, label, seed = (self.manifest[key] for key in ("strategy", "label", "seed"))
        return Result(
            self.folder.path,
            strategy,
            label,
            seed,
            self.matrix,
            self.run.setup,
            cost,
            environment(self.device),
        )
