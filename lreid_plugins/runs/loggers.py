"""Weights & Biases, MLflow and Avalanche's own loggers for a run."""

import logging
import re
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from os import environ
from pkgutil import resolve_name
from typing import Any

import avalanche.logging
from avalanche.logging import BaseLogger
from filelock import FileLock

from lreid_plugins._utils import UserError, digest, unknown
from lreid_plugins._utils.files import cache_folder, writing
from lreid_plugins.config.layers import flatten
from lreid_plugins.evaluation.matrix import NOT_METRICS
from lreid_plugins.store.records import LoggersRecord
from lreid_plugins.store.result import Result
from lreid_plugins.store.run import StoredRun
from lreid_plugins.training.avalanche_metrics import check_loggers

log = logging.getLogger(__name__)

PROJECT = "lreid"


class Tracker(BaseLogger):
    """A service's run. Its id is kept in the run's folder, so a resumed run goes on in it."""

    id: str

    def __init__(self, run: StoredRun, known_id: str | None) -> None:
        super().__init__()
        record, setup = run.record, run.setup
        self.title = f"{record.label}, seed {record.seed}"
        of_run = {"strategy": record.strategy, "seed": record.seed, "recipe": setup.recipe}
        of_run |= {"benchmark": setup.benchmark, "seen": record.seen, "unseen": record.unseen}
        self.settings = of_run | run.settings.dotted() | flatten(setup.options)

    def log_single_metric(self, name: str, value: Any, x_plot: int) -> None:
        if name.startswith("Loss"):  # Scores come from the matrix, which has shared ones too.
            with self.forgiving():
                self.send({f"loss/{name.split('/', 2)[2]}": value}, "iteration", x_plot)

    def log_step(self, result: Result, step: int) -> None:
        matrix, values = result.matrix, dict[str, float]()
        for domain, cell in matrix.rows[step].scores.items():
            values |= {f"{k}/{domain}": v for k, v in (cell or {}).items() if k not in NOT_METRICS}
        for metric in matrix.metrics:
            summary = matrix.summary(metric, step).items()
            values |= {f"{metric}_{name}": value for name, value in summary if value is not None}
        with self.forgiving():
            self.send(values, "step", step)

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        """A service that fails must not end the training. The run's folder has every value."""
        try:
            yield
        except Exception as error:  # Each service has errors of its own.
            log.warning(
                "%s missed some values, and the run goes on: %s", type(self).__name__, error
            )

    def close(self, finished: bool) -> None:
        with self.forgiving():
            self.end(finished)

    def send(self, values: dict[str, float], axis: str, position: int) -> None:
        raise NotImplementedError

    def end(self, finished: bool) -> None:
        raise NotImplementedError


class WeightsAndBiases(Tracker):
    def __init__(self, run: StoredRun, known_id: str | None) -> None:
        super().__init__(run, known_id)
        self.id = known_id or uuid.uuid4().hex[:12]
        self.run = import_module("wandb").init(
            project=environ.get("WANDB_PROJECT", PROJECT),
            id=self.id,
            resume="allow",
            name=self.title,
            group=run.record.label,
            dir=environ.get("WANDB_DIR", run.folder.path),
            reinit="create_new",
            # The console and the command line may hold people's names and paths.
            settings={"console": "off", "x_disable_meta": True, "disable_git": True},
        )
        self.run.config.update(self.settings, allow_val_change=True)
        self._defined: set[str] = set()

    def send(self, values: dict[str, float], axis: str, position: int) -> None:
        # One by one: of two patterns that fit a name, wandb may take either.
        values = {name.replace("*", "_"): value for name, value in values.items()}
        for name in values.keys() - self._defined:
            self.run.define_metric(name, step_metric=axis)
        self._defined.update(values)
        self.run.log({**values, axis: position})

    def end(self, finished: bool) -> None:
        self.run.finish(exit_code=int(not finished))


class MLflow(Tracker):
    def __init__(self, run: StoredRun, known_id: str | None) -> None:
        super().__init__(run, known_id)
        # A new local store builds its tables on first use, which two processes cannot do at once.
        with writing(lock := cache_folder() / "mlflow.lock"), FileLock(lock):
            self.client = client = import_module("mlflow").MlflowClient()
        experiment = self._experiment(environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT))
        if known_id and client.search_runs([experiment], f"attributes.run_id = '{known_id}'"):
            self.id = known_id
            client.update_run(known_id, "RUNNING")
            return
        self.id = client.create_run(experiment, run_name=self.title).info.run_id
        param = import_module("mlflow.entities").Param
        client.log_batch(
            self.id, params=[param(_plain(k), str(v)) for k, v in self.settings.items()]
        )

    def _experiment(self, name: str) -> str:
        if found := self.client.get_experiment_by_name(name):
            return found.experiment_id
        try:
            return self.client.create_experiment(name)
        except import_module("mlflow.exceptions").MlflowException:
            if found := self.client.get_experiment_by_name(name):  # Another worker was quicker.
                return found.experiment_id
            raise

    def send(self, values: dict[str, float], axis: str, position: int) -> None:
        for name, value in values.items():
            self.client.log_metric(self.id, _plain(name), value, step=position)

    def end(self, finished: bool) -> None:
        self.client.set_terminated(self.id, "FINISHED" if finished else "KILLED")


def _plain(name: str) -> str:
    """MLflow takes a name for a path."""
    return re.sub(r"[^\w\-./ ]|\.(?=[./])|(?<=/)[./]|/$", "_", name)


TRACKERS: dict[str, type[Tracker]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}


def find_logger(given: Any) -> Any:
    """A tracker's name, a logger, or something that makes one."""
    if not isinstance(given, str):
        check_loggers([given])
        return given
    name = given.strip().lower().removesuffix("logger")
    if name in TRACKERS and not find_spec(name):
        raise UserError(
            f'--logger {name} needs the extra: pip install ".[{name}]" in the checkout.'
        )
    if name in (*TRACKERS, "tensorboard"):
        return name
    if name == "text":
        return lambda: avalanche.logging.TextLogger(sys.stderr)
    if name in ("interactive", "csv"):
        given = f"avalanche.logging:{'CSV' if name == 'csv' else 'Interactive'}Logger"
    if ":" not in given:
        raise unknown(
            "logger", given, [*TRACKERS, "tensorboard", "text", "interactive", "MODULE:NAME"]
        )
    try:
        return find_logger(resolve_name(given))
    except (ImportError, AttributeError) as error:
        raise UserError(f"There is no logger {given} ({error}). Install its module.") from error


@contextmanager
def started(loggers: Sequence[Any], run: StoredRun) -> Iterator[list[BaseLogger]]:
    """Every run writes TensorBoard's events anyway."""
    file = run.folder.loggers
    record = LoggersRecord.read(file) if file.exists() else LoggersRecord()
    made, run = [], run.for_training()
    # A service's run has one value for each setting, so an extension with others gets its own.
    changes = run.setup.step_settings.get(run.record.seen[-1])
    with ExitStack() as ending:
        for found in dict.fromkeys(map(find_logger, loggers)):
            if found in TRACKERS:
                key = f"{found}-{digest(changes)}" if changes else found
                made.append(tracker := _start(found, run, record.runs.get(key)))
                ending.push(lambda error, *_, opened=tracker: opened.close(finished=error is None))
                record.runs[key] = tracker.id
                record.write(file)
            elif found != "tensorboard":
                made.append(found if isinstance(found, BaseLogger) else found())
        yield made


def _start(name: str, run: StoredRun, known_id: str | None) -> Tracker:
    try:
        return TRACKERS[name](run, known_id)
    except Exception as error:  # Each service has errors of its own, for a login or a server.
        raise UserError(
            f"{name} cannot start: {error}\nMend that or drop it, and resume {run.folder.path}."
        ) from error
