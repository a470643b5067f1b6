"""Carrying out a study's runs, here or in processes of their own."""

import logging
import traceback
from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import torch
from threadpoolctl import threadpool_limits

from lreid_plugins._utils import Interrupted, TrainingError, UserError
from lreid_plugins.compute.devices import resolve_device
from lreid_plugins.data.domain import Domain
from lreid_plugins.plugins.registry import PluginLike, Registry
from lreid_plugins.runs.plan import Plan
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.runner import finish
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.studies.sharing import Sharing, first_step_file

log = logging.getLogger(__name__)

ATTEMPTS = 2
STOPPED = "stopped"


@dataclass
class Task:
    plan: Plan
    path: Path
    attempts: int = 0

    @cached_property
    def first_step(self) -> Path:
        return first_step_file(
            StudyFolder(self.path.parents[1]), self.plan.setup(), self.plan.seed, self.plan.methods
        )

    def launched(self, launch: Launch) -> Launch:
        return replace(launch, switches=self.plan.settings.switches())

    def create(self, device: str | None) -> str | None:
        """Why the folder cannot be made, if it cannot."""
        try:
            if not RunFolder(self.path).exists():
                self.plan.create_folder(self.path, resolve_device(device))
        except (UserError, TrainingError) as error:
            return str(error)
        return None


def _attempt(path: Path, registry: Registry, launch: Launch, domains: Any) -> str | None:
    """Why the run failed, if it did."""
    # A study's runs lie two levels below it, and a grid's trials below their own folder.
    launch = replace(launch, sharing=partial(Sharing, path.parents[1]))
    try:
        finish(StoredRun(path, registry), launch, domains)
    except (UserError, TrainingError) as error:
        log.error("%s failed: %s", path, error)
        return str(error)
    except Exception as error:  # A bug in one method must not lose the other runs.
        log.error("%s failed:\n%s", path, traceback.format_exc())
        return f"{type(error).__name__}: {error}"
    return None


@dataclass(frozen=True)
class Job:
    """What another process needs to carry a run on."""

    path: Path
    plugins: Sequence[PluginLike]
    launch: Launch
    domains: Sequence[Domain]
    log_level: int

    def run(self, threads: int) -> str | None:
        """Why the run failed or STOPPED, if it did."""
        logging.basicConfig(format="%(message)s")
        logging.getLogger("lreid_plugins").setLevel(self.log_level)
        torch.set_num_threads(threads)
        threadpool_limits(threads, "blas")  # Scoring's rounding depends on NumPy's threads too.
        try:
            return _attempt(self.path, Registry(self.plugins), self.launch, self.domains)
        except (KeyboardInterrupt, Interrupted):
            return STOPPED


class Death(str):
    """Why a worker ended without an answer."""


class Workers(Protocol):
    """A fresh process for each job, so that its peak memory is its own and its crash harms none."""

    jobs: int

    def start(self, job: Job) -> Hashable:
        """A handle on the job."""

    def collect(self) -> dict[Any, str | None]:
        """Wait briefly. The handles of the jobs that have ended, with their answers or a Death."""

    def close(self) -> None:
        """Stop the jobs that are still running."""


def carry_out(tasks: Sequence[Task], launch: Launch, workers: Workers | None) -> dict[Path, str]:
    """The runs that failed, and why. Without workers, they run here, one after another."""
    if workers:
        return _Schedule(list(tasks), launch, workers).carry_out()
    outcomes = {
        task.path: task.create(launch.device)
        or _attempt(task.path, task.plan.registry, task.launched(launch), task.plan.data.domains)
        for task in tasks
    }
    return {path: failure for path, failure in outcomes.items() if failure}


class _Schedule:
    def __init__(self, pending: list[Task], launch: Launch, workers: Workers) -> None:
        self.pending, self.launch, self.workers = pending, launch, workers
        self.running: dict[Hashable, Task] = {}
        self.failures: dict[Path, str] = {}

    def carry_out(self) -> dict[Path, str]:
        stopped = False
        with closing(self.workers):
            while self.running or (self.pending and not stopped):
                task = None if stopped else self._next()
                if task:
                    self.pending.remove(task)
                    self._start(task)
                    continue
                for handle, outcome in self.workers.collect().items():
                    stopped |= outcome == STOPPED
                    self._note(self.running.pop(handle), outcome)
        if stopped:
            raise Interrupted
        return self.failures

    def _next(self) -> Task | None:
        """A run whose first domain is being trained by another waits for that."""
        busy = {task.first_step for task in self.running.values() if not task.first_step.exists()}
        ready = (task for task in self.pending if task.first_step not in busy)
        return next(ready, None) if len(self.running) < self.workers.jobs else None

    def _start(self, task: Task) -> None:
        if failure := task.create("cpu"):  # The worker's device may not exist here.
            self.failures[task.path] = failure
            return
        registry, data = task.plan.registry, task.plan.data
        # A reader may be code from a plugin file, which only the worker's registry can supply.
        named = any(d.reader and d.name in registry.entries("datasets") for d in data.domains)
        job = Job(
            task.path,
            registry.given,
            replace(task.launched(self.launch), data_root=data.root, bars=self.workers.jobs == 1),
            [] if named else data.domains,
            log.getEffectiveLevel(),
        )
        task.attempts += 1
        self.running[self.workers.start(job)] = task

    def _note(self, task: Task, outcome: str | None) -> None:
        if isinstance(outcome, Death) and task.attempts < ATTEMPTS:
            log.warning("%s: %s. Going on from its checkpoint.", task.path, outcome)
            self.pending.insert(0, task)
        elif outcome and outcome != STOPPED:
            self.failures[task.path] = outcome
