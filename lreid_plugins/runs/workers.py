"""Carrying out a study's runs, here or in processes of their own."""

import logging
import multiprocessing
import signal
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from lreid_plugins.data.domain import Domain
from lreid_plugins.errors import Interrupted, TrainingError, UserError
from lreid_plugins.registry import PluginLike, Registry
from lreid_plugins.runs.folder import MANIFEST, RunFolder
from lreid_plugins.runs.plan import Plan
from lreid_plugins.runs.runner import Conditions, finish
from lreid_plugins.runs.sharing import first_step_file
from lreid_plugins.runs.stored import StoredRun
from lreid_plugins.training.devices import resolve_device

log = logging.getLogger(__name__)

ATTEMPTS = 2
STOPPED = "stopped"


@dataclass
class Task:
    plan: Plan
    path: Path
    study: Path
    attempts: int = 0

    @cached_property
    def first_step(self) -> Path:
        return first_step_file(self.study, self.plan.setup(), self.plan.seed, self.plan.methods)

    def create(self, conditions: Conditions) -> str | None:
        """Why the folder cannot be made, if it cannot."""
        try:
            if not (self.path / MANIFEST).exists():
                RunFolder.create(self.path, self.plan, resolve_device(conditions.device))
        except (UserError, TrainingError) as error:
            return str(error)
        return None


def _attempt(path: Path, registry: Registry, conditions: Conditions, domains: Any) -> str | None:
    """Why the run failed, if it did."""
    try:
        finish(StoredRun(path, registry), conditions, domains)
    except (UserError, TrainingError) as error:
        log.error("%s failed: %s", path, error)
        return str(error)
    except Exception as error:  # A bug in one method must not lose the other runs.
        log.error("%s failed:\n%s", path, traceback.format_exc())
        return f"{type(error).__name__}: {error}"
    return None


def carry_out(tasks: Sequence[Task], conditions: Conditions, jobs: int) -> dict[Path, str]:
    """The runs that failed, and why."""
    if jobs:
        return _Pool(conditions, jobs).carry_out(list(tasks))
    outcomes = {
        task.path: task.create(conditions)
        or _attempt(task.path, task.plan.registry, conditions, task.plan.data.domains)
        for task in tasks
    }
    return {path: failure for path, failure in outcomes.items() if failure}


def _work(
    path: Path,
    plugins: Sequence[PluginLike],
    conditions: Conditions,
    domains: Sequence[Domain],
    threads: int,
    log_level: int,
    answer: Connection,
) -> None:
    # Ctrl-C reaches the whole process group. The parent passes it on once, as SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("lreid_plugins").setLevel(log_level)
    torch.set_num_threads(threads)
    threadpool_limits(threads, "blas")  # Scoring uses NumPy, whose rounding depends on this too.
    try:
        answer.send(_attempt(path, Registry(plugins), conditions, domains))
    except (KeyboardInterrupt, Interrupted):
        answer.send(STOPPED)


class _Pool:
    """A fresh process for each run, so that its peak memory is its own and its crash harms none."""

    def __init__(self, conditions: Conditions, jobs: int) -> None:
        self.conditions, self.jobs = replace(conditions, bars=jobs == 1), jobs
        forks = "forkserver" in multiprocessing.get_all_start_methods()
        self.context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
        self.context.set_forkserver_preload([__name__])
        self.running: dict[Connection, tuple[Any, Task]] = {}
        self.failures: dict[Path, str] = {}

    def carry_out(self, pending: list[Task]) -> dict[Path, str]:
        stopped = False
        try:
            while self.running or (pending and not stopped):
                task = None if stopped else self._next(pending)
                if task is not None:
                    pending.remove(task)
                    self._start(task)
                    continue
                for answer in wait(list(self.running), timeout=1):
                    stopped |= self._collect(answer, pending) == STOPPED
        finally:
            for process, _ in self.running.values():
                process.terminate()
                process.join()
        if stopped:
            raise Interrupted
        return self.failures

    def _next(self, pending: list[Task]) -> Task | None:
        """A run whose first domain is being trained by another waits for that."""
        busy = {
            task.first_step for _, task in self.running.values() if not task.first_step.exists()
        }
        ready = (task for task in pending if task.first_step not in busy)
        return next(ready, None) if len(self.running) < self.jobs else None

    def _start(self, task: Task) -> None:
        if failure := task.create(self.conditions):
            self.failures[task.path] = failure
            return
        registry, (answer, theirs) = task.plan.registry, self.context.Pipe(duplex=False)
        # A reader may be code from a plugin file, which only the worker's registry can supply.
        named = any(
            d.reader and d.name in registry.entries("datasets") for d in task.plan.data.domains
        )
        arguments = (
            task.path,
            [*registry.plugin_files, *registry.classes],
            replace(self.conditions, data_root=task.plan.data.root),
            [] if named else task.plan.data.domains,
            max(1, torch.get_num_threads() // self.jobs),
            log.getEffectiveLevel(),
            theirs,
        )
        process = self.context.Process(target=_work, args=arguments)
        process.start()
        theirs.close()
        task.attempts += 1
        self.running[answer] = process, task

    def _collect(self, answer: Any, pending: list[Task]) -> str | None:
        process, task = self.running.pop(answer)
        try:
            outcome = answer.recv()
        except EOFError:
            process.join()
            outcome = f"its process died with status {process.exitcode}"
            if task.attempts < ATTEMPTS:
                log.warning("%s: %s. Going on from its checkpoint.", task.path, outcome)
                pending.insert(0, task)
                outcome = None
        process.join()
        answer.close()
        if outcome and outcome != STOPPED:
            self.failures[task.path] = outcome
        return outcome
