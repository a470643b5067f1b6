"""Carrying a run on from wherever its folder stands. Starting, resuming and extending are one."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from lreid_plugins._utils import absolute
from lreid_plugins.compute.devices import device_name
from lreid_plugins.data.domain import Domain
from lreid_plugins.models.cost import ImageCost, image_cost
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.runs.environment import environment
from lreid_plugins.runs.loggers import Tracker, started
from lreid_plugins.runs.memory import PeakMemory
from lreid_plugins.runs.process import Launch, RunProcess, explained_stops
from lreid_plugins.runs.progress import ProgressDisplay
from lreid_plugins.runs.reopening import ReopeningCheck, with_checked_feature
from lreid_plugins.runs.scorer import Scorer
from lreid_plugins.runs.tensorboard import EventLogger
from lreid_plugins.store.checkpoint import size_in_bytes, without_images, write_checkpoint
from lreid_plugins.store.domain_states import DomainStates
from lreid_plugins.store.records import Cost
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.run import StoredRun
from lreid_plugins.training.plugin import epochs_of

log = logging.getLogger(__name__)

WORK_PER_WRITE = 30


def finished_result(run: StoredRun) -> Result | None:
    if not run.folder.results.exists():
        return None
    result = load_result(run.folder.path)
    return result if result.finished and result.seen == run.record.seen else None


def finish(run: StoredRun, launch: Launch, checked: Sequence[Domain] = ()) -> Result:
    if result := finished_result(run):
        run.folder.tidy()
        log.info("%s is already finished.", run.folder.path)
    else:
        with run.folder.locked():
            if not (result := finished_result(run)):
                return carry_on(run, launch, checked)
    launch.ranks.from_first({"run": str(run.folder.path.absolute()), "finished": True})
    return result


def carry_on(run: StoredRun, launch: Launch, checked: Sequence[Domain] = ()) -> Result:
    """The caller holds the lock. `checked` are all the run's domains, if they were just read."""
    with explained_stops(run, launch):
        runner = Runner(run, launch, checked)
        with started(launch.loggers, run) as runner.loggers:
            return runner.finish()


class Runner(RunProcess):
    """The process that writes."""

    def __init__(self, run: StoredRun, launch: Launch, checked: Sequence[Domain]) -> None:
        super().__init__(run, launch)
        run.note_revisions()
        log.info("The device is %s.", device_name(self.device))
        self._unwritten: tuple[int, int, dict[str, Any]] | None = None
        self._next_write = 0.0
        self._just_saved: Encoder | None = None
        self.loggers: list[Any] = []
        earlier = load_result(self.folder.path) if self.folder.results.exists() else None
        self.matrix = self.record.matrix(earlier.matrix.rows if earlier else {})
        self.sharing = launch.sharing(run, self.trainer) if launch.sharing else None

        domains = {domain.name: domain for domain in checked} or self.find_domains(self.matrix.rows)
        self.scenario = self.build_scenario(domains)
        self._brief_followers(domains)
        self.scorer = Scorer(self.run, self.scenario, self.matrix, self.sharing)
        self.scorer.connect(self.trainer)
        title = f"{self.record.label}, seed {self.record.seed}"
        if any(facts.generated for facts in run.setup.domains.values()):
            title += " (generated data)"
        self.progress = ProgressDisplay(title, launch.bars)
        self.memory = PeakMemory(earlier.cost["peak_memory_bytes"] if earlier else 0)
        known = earlier.cost if earlier else {}
        self._image_cost = ImageCost(*map(known.get, ImageCost._fields))
        self.trainer.plugins += [self.progress, self.memory]
        self.trainer.reid.phases.watchers.append(self.progress)
        self._reopening = ReopeningCheck(self.run)

    def finish(self) -> Result:
        trainer = self.trainer
        trainer.evaluator.loggers = [EventLogger(self.folder.tensorboard), *self.loggers]
        with self.progress.bars:
            if not self.folder.resume_points():
                self.save()
            if trainer.finished_steps not in self.matrix.rows:
                self.score()
            untouched = trainer.finished_steps == trainer.finished_epochs == 0
            if self.sharing and untouched and self.sharing.take_first_step():
                log.info("%s: sharing the first domain's training.", self.progress.title)
            self.progress.expect(self._iterations_left())
            try:
                self.train_remaining_steps()
            finally:
                self._write()
        self.folder.prune(self.folder.resume_point(trainer.finished_steps, 0), 1, 0)
        self.launch.ranks.wait_for_all()
        return self._result()

    def _brief_followers(self, domains: dict[str, Domain]) -> None:
        """Nothing is written until they have read the same checkpoint."""
        root = self.launch.data_root
        places = {name: str(d.root) for name, d in domains.items() if d.reader is None}
        run: dict[str, Any] = {"run": str(self.folder.path.absolute()), "finished": False}
        data = {"data_root": root and str(absolute(root)), "places": places}
        run["switches"] = dict(self.launch.switches)
        self.launch.ranks.from_first({**run, **data, "scored": list(self.matrix.rows)})
        self.launch.ranks.wait_for_all()

    def _iterations_left(self) -> int:
        train, trainer = self.trainer.settings.train, self.trainer
        total = 0
        for index, experience in enumerate(self.scenario.train_stream, trainer.finished_steps):
            images = len(experience.dataset)
            epochs = epochs_of(trainer.reid.methods, train, index, images)
            if index == trainer.finished_steps:
                epochs -= trainer.finished_recipe_epochs
            total += epochs * train.epoch_length(images, index)
        return total

    def save(self) -> None:
        steps, epochs = self.trainer.finished_steps, self.trainer.finished_epochs
        state = self.trainer.state_dict()
        self._reopening.check(state["model"])
        state["evaluator"] = None  # results.json has the scores.
        if self.sharing:
            self.sharing.offer_first_step(state)
        self._unwritten = steps, epochs, state
        if not epochs or time.monotonic() >= self._next_write:
            self._write()

    def _write(self) -> None:
        """The newest checkpoint, which is held in memory until its time comes or the run stops."""
        if not self._unwritten:
            return
        steps, epochs, state = self._unwritten
        began = time.monotonic()
        state = DomainStates(self.folder, self.record).taken_out(state)
        if not epochs:
            self._write_model(steps, state)
            self._keep_branch_point(steps, state)
        self.folder.write_losses(state["losses"])
        write_checkpoint(self.folder.resume_point(steps, epochs), state)
        self.folder.prune(self.folder.resume_point(steps, epochs), 2, self.record.extended_after)
        self._unwritten, now = None, time.monotonic()
        pause = self.trainer.settings.train.checkpoint_seconds
        self._next_write = now + (WORK_PER_WRITE * (now - began) if pause is None else pause)

    def _write_model(self, step: int, state: dict[str, Any]) -> None:
        reid = self.trainer.reid
        plugins = {name: state["plugins"][name] for name in self.record.own_network}
        for method in reid.methods:
            if method.stores_images and method.name in plugins:  # Purging keeps this file.
                plugins[method.name] = without_images(plugins[method.name])
        state = state | {"plugins": plugins, "optimizer": None, "losses": []}
        state, copy = with_checked_feature(self.run, step, state, reid.embedder(), self.device)
        write_checkpoint(self.folder.model(step), state)
        self._just_saved = self.run.on_device(copy, step, state, self.device)

    def _keep_branch_point(self, step: int, state: dict[str, Any]) -> None:
        """Never with stored images, which would then outlast their place in the method's store."""
        with_a_network = self.record.own_network
        more = state["optimizer"] or any(
            v for k, v in state["plugins"].items() if k not in with_a_network
        )
        if step and more and not any(m.stores_images for m in self.trainer.reid.methods):
            write_checkpoint(self.folder.branch_point(step), state | {"model": {}, "losses": []})

    def score(self) -> None:
        self.launch.ranks.wait_for_all()
        encoder = self._just_saved or self.run.encoder(self.trainer.finished_steps, self.device)
        self._just_saved = None
        self.scorer.score(self.trainer, encoder)
        if self.trainer.finished_steps == len(self.matrix.stages):
            self._image_cost = image_cost(
                encoder.feature, self.run.settings.data.image_size, self.device
            )
        result = self._result()
        result.write()
        for tracker in (logger for logger in self.loggers if isinstance(logger, Tracker)):
            tracker.log_step(result, self.trainer.finished_steps)
        self.scorer.drop_outdated_samples()

    def _result(self) -> Result:
        methods = self.trainer.reid.methods
        cost = Cost(
            train_seconds=round(self.trainer.seconds["wall"], 1),
            train_cpu_seconds=round(self.trainer.seconds["cpu"], 1),
            peak_memory_bytes=self.memory.bytes,
            model_bytes=size_in_bytes(self.trainer.model.state_dict()),
            method_bytes=size_in_bytes([method.state_dict() for method in methods]),
            trained_parameters=self.trainer.trained_parameters,
            stores_images=any(method.stores_images for method in methods),
            multiply_adds=self._image_cost.multiply_adds,
            test_parameters=self._image_cost.test_parameters,
            milliseconds=self._image_cost.milliseconds,
        )
        names = self.record.strategy, self.record.label, self.record.seed
        machine = environment(self.device) | {"processes": self.launch.ranks.count}
        setup = self.record.setup.model_dump()
        return Result(self.folder.path, *names, self.matrix, setup, cost.model_dump(), machine)
