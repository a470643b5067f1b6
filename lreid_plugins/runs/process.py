"""Going through a stored run's remaining steps, as each of its processes does."""

import logging
import shlex
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from avalanche.benchmarks import CLScenario

from lreid_plugins._utils import Interrupted, PathLike, TrainingError
from lreid_plugins.compute.devices import resolve_device
from lreid_plugins.compute.passes import check_can_share
from lreid_plugins.compute.ranks import ALONE, Ranks
from lreid_plugins.data.domain import Domain
from lreid_plugins.evaluation.matrix import Row
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.runs.loggers import find_logger
from lreid_plugins.runs.map_fitter import MapFitter
from lreid_plugins.runs.memory import memory_advice
from lreid_plugins.runs.reopening import ScoringCheck
from lreid_plugins.store.checkpoint import read_checkpoint
from lreid_plugins.store.domain_states import DomainStates
from lreid_plugins.store.domains import StoredDomains
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.training.evaluation_plugin import ReIDEvaluationPlugin
from lreid_plugins.training.plugin import in_steps
from lreid_plugins.training.streams import build_scenario
from lreid_plugins.training.trainer import ReIDTrainer

log = logging.getLogger(__name__)


def evaluate_streams(trainer: ReIDTrainer, scenario: CLScenario, encoder: Encoder) -> None:
    """The trainer's plugins get their callbacks, and the features are the saved model's."""
    trainer.reid.evaluation.saved = encoder
    try:
        for name in ("test", "unseen", "validation"):
            if len(scenario.streams[name]):
                trainer.eval(scenario.streams[name])
    finally:
        trainer.reid.evaluation.saved = None


class SharedWork(Protocol):
    """What a run can take from the other runs of a study, and leave for them."""

    def offer_first_step(self, state: dict[str, Any]) -> None: ...
    def take_first_step(self) -> bool: ...
    def take_scores(self, step: int, model: str) -> Row | None: ...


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
    sharing: Callable[[StoredRun, ReIDTrainer], SharedWork] | None = None
    ranks: Ranks = ALONE
    loggers: Sequence[Any] = ()
    switches: Mapping[str, Any] = field(default_factory=dict)
    """Settings of `SWITCHES`, over the run's."""

    @classmethod
    def checked(
        cls,
        device: str | None,
        max_time: float | None,
        reuse_edited: bool,
        loggers: Any,
        distributed: bool = False,
    ) -> Self:
        """From the arguments that `run`, `resume`, `extend` and `compare` have in common."""
        if not isinstance(loggers, list | tuple):
            loggers = [loggers]
        for logger in loggers:
            find_logger(logger)
        return cls(
            device=device,
            deadline=None if max_time is None else time.time() + max_time,
            reuse_edited=reuse_edited,
            ranks=Ranks.join(resolve_device(device, True)) if distributed else ALONE,
            loggers=loggers,
        )


@contextmanager
def explained_stops(run: StoredRun, launch: Launch) -> Iterator[None]:
    """Say how to go on, after a stop on request or for lack of memory."""
    words = ["lreid-bench", "resume", str(run.folder.path)]
    words += [word for file in run.registry.plugin_files for word in ("--plugin", str(file))]
    words += [f"--logger={name}" for name in launch.loggers if isinstance(name, str)]
    settings, stored = run.changed_by(launch.switches).settings, run.settings.switches()
    words += [f"--set={k}={v}" for k, v in settings.switches().items() if v != stored[k]]
    command = shlex.join(words)
    try:
        yield
    except (KeyboardInterrupt, Interrupted) as error:
        raise Interrupted(f"Stopped, unfinished. To go on: {command}") from error
    except (RuntimeError, MemoryError) as error:
        if advice := memory_advice(error, settings):
            raise TrainingError(
                f"{advice}\nThe checkpoints are whole. To go on: {command}"
            ) from error
        raise


class RunProcess:
    """One of the processes that carry a run out: its only one, or one of torchrun's."""

    scenario: CLScenario

    def __init__(self, run: StoredRun, launch: Launch) -> None:
        run.check_sources(launch.reuse_edited)
        self.run, self.launch = run.changed_by(launch.switches), launch
        self.folder, self.record = run.folder, run.record
        self.device = resolve_device(launch.device, launch.ranks.count > 1)
        self.trainer = self._restore_trainer()
        self.trainer.plugins.append(MapFitter(self.run, writes=launch.ranks.is_first))
        if run.foreign_methods:
            self.trainer.plugins.append(ScoringCheck(run.foreign_methods))

    def save(self) -> None:
        """After each epoch and each domain. Only the first process writes."""

    def score(self) -> None:
        """After each domain."""
        self.launch.ranks.wait_for_all()  # Until the first process has written the model.
        encoder = self.run.encoder(self.trainer.finished_steps, self.device)
        evaluate_streams(self.trainer, self.scenario, encoder)

    def train_remaining_steps(self) -> None:
        steps = in_steps(self.trainer.reid.methods, self.scenario.train_stream)
        for place, experience in enumerate(steps):
            if place:
                self._stop_if_late()
            self.trainer.train([experience])
            self.score()

    def find_domains(self, scored_steps: Collection[int]) -> dict[str, Domain]:
        """Finished domains may be gone. Those still to be learned or first scored may not."""
        seen, learned = self.record.seen, self._learned_domains
        scored = self.trainer.finished_steps in scored_steps
        tested = set(seen[learned if scored else max(0, learned - 1) :])
        if not self.record.extended_after:
            tested |= set(self.record.unseen) - set(self.record.purged)
        stored = StoredDomains(self.run, self.launch.data_root, self.launch.moved)
        return stored.usable(must_train=seen[learned:], must_test=tested)

    def build_scenario(self, domains: dict[str, Domain]) -> CLScenario:
        seen = [domains[name] for name in self.record.seen]
        for place in range(self._learned_domains, len(seen)):
            split = StoredSplit.read(self.folder.split(seen[place].name))
            digests = {record.path: split.contents[record.path] for record in seen[place].train}
            seen[place] = replace(seen[place], digests=digests)
        return build_scenario(
            seen,
            [domains[name] for name in self.record.unseen],
            self.run.settings.data,
            self.trainer.model.num_identities,
            already_learned=self._learned_domains,
        )

    @property
    def _learned_domains(self) -> int:
        return len(self.record.matrix({}).learned_by(self.trainer.finished_steps))

    def _restore_trainer(self) -> ReIDTrainer:
        state, model = self.folder.newest_state(), self.run.blank_model()
        if state is None:
            model.load_state_dict(read_checkpoint(self.folder.start)["model"])
        run = self.run.for_training().changed_by(self.launch.switches)
        check_can_share(run.settings.train, self.launch.ranks)
        trainer = ReIDTrainer(
            model=model,
            plugins=run.methods(),
            evaluator=ReIDEvaluationPlugin(scores=run.registry.values("metrics")),
            settings=run.settings,
            seed=self.record.seed,
            device=self.device,
            on_checkpoint=self._checkpoint,
            distributed=self.launch.ranks.count > 1,
        )
        if state is not None:
            trainer.load_state_dict(DomainStates(self.folder, self.record).put_back(state))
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
