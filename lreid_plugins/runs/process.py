"""Going through a stored run's remaining steps, as each of its processes does."""

import logging
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from avalanche.benchmarks import CLScenario

from lreid_plugins._utils.errors import Interrupted, TrainingError
from lreid_plugins._utils.files import PathLike
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.streams import build_scenario
from lreid_plugins.runs.memory import memory_advice
from lreid_plugins.runs.stored import StoredDomains, StoredRun
from lreid_plugins.training.checkpoint import read_checkpoint
from lreid_plugins.training.devices import resolve_device
from lreid_plugins.training.ranks import ALONE, Ranks
from lreid_plugins.training.trainer import ReIDTrainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launch:
    """How a run is carried out this time. None of it changes more than the rounding."""

    device: str | None = None
    data_root: PathLike | None = None
    moved: Sequence[PathLike | Domain] = ()
    deadline: float | None = None
    """A `time.time()` after which the next checkpoint is the last."""
    reuse_edited: bool = False
    bars: bool = True
    study: Path | None = None
    ranks: Ranks = ALONE


@contextmanager
def explained_stops(run: StoredRun) -> Iterator[None]:
    """Say how to go on, after a stop on request or for lack of memory."""
    words = ["lreid-bench", "resume", str(run.folder.path)]
    words += [word for file in run.registry.plugin_files for word in ("--plugin", str(file))]
    command = shlex.join(words)
    try:
        yield
    except (KeyboardInterrupt, Interrupted) as error:
        raise Interrupted(f"Stopped, unfinished. To go on: {command}") from error
    except (RuntimeError, MemoryError) as error:
        if advice := memory_advice(error, run.settings):
            raise TrainingError(
                f"{advice}\nThe checkpoints are whole. To go on: {command}"
            ) from error
        raise


class RunProcess(ABC):
    def __init__(self, run: StoredRun, launch: Launch) -> None:
        self.run, self.launch = run, launch
        self.folder, self.manifest = run.folder, run.manifest
        self.device = resolve_device(launch.device, launch.ranks.count > 1)
        run.check_sources(launch.reuse_edited)
        self.trainer = self._restore_trainer()

    @abstractmethod
    def save(self) -> None:
        """After each epoch and each domain."""

    @abstractmethod
    def score(self) -> None:
        """After each domain."""

    def walk(self, scenario: CLScenario) -> None:
        stream = scenario.train_stream
        steps = [stream] if self.manifest["joint"] and len(stream) else list(stream)
        for experience in steps:
            self.trainer.train(experience)
            self.score()
            if experience is not steps[-1]:
                self._stop_if_late()

    def find_domains(self, scored_steps: Collection[int]) -> dict[str, Domain]:
        """Finished domains may be gone. Those still to be learned or first scored may not."""
        seen, learned = self.manifest["seen"], self._learned_domains
        scored = self.trainer.finished_steps in scored_steps
        tested = set(seen[learned if scored else max(0, learned - 1) :])
        if not self.manifest["extended_after"]:
            tested |= set(self.manifest["unseen"]) - set(self.manifest["purged"])
        stored = StoredDomains(self.run, self.launch.data_root, self.launch.moved)
        return stored.usable(must_train=seen[learned:], must_test=tested)

    def build_scenario(self, domains: dict[str, Domain]) -> CLScenario:
        return build_scenario(
            [domains[name] for name in self.manifest["seen"]],
            [domains[name] for name in self.manifest["unseen"]],
            self.run.settings.data,
            self.trainer.model.num_identities,
            already_learned=self._learned_domains,
        )

    @property
    def _learned_domains(self) -> int:
        steps = self.trainer.finished_steps
        return len(self.manifest["seen"]) if self.manifest["joint"] and steps else steps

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
            distributed=self.launch.ranks.count > 1,
        )
        if state is not None:
            trainer.load_state_dict(state)
            steps, epochs = trainer.finished_steps, trainer.finished_epochs
            place = f"epoch {epochs} of step {steps + 1}" if epochs else f"step {steps}"
            log.info("Going on after %s.", place)
        return trainer

    def _checkpoint(self, trainer: ReIDTrainer) -> None:
        self.save()
        if trainer.finished_epochs:
            self._stop_if_late()

    def _stop_if_late(self) -> None:
        deadline = self.launch.deadline
        if self.launch.ranks.from_first(deadline is not None and time.time() > deadline):
            raise Interrupted
