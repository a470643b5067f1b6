"""A study: variants × seeds on the same data, in one folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lreid_plugins._utils import Interrupted, PathLike, UserError
from lreid_plugins.compute.devices import name_device, resolve_device
from lreid_plugins.config.request import Request, read_variant
from lreid_plugins.data.sources import DomainLike
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.reporting.study import Study, load_study
from lreid_plugins.reporting.table_files import write_tables
from lreid_plugins.reporting.tables import study_tables
from lreid_plugins.runs.plan import Plan
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.request import make_request
from lreid_plugins.runs.runner import finished_result
from lreid_plugins.store.records import Trial
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.staging import is_free
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.studies.local_workers import LocalWorkers
from lreid_plugins.studies.pending import unfinished
from lreid_plugins.studies.preview import Planned, preview
from lreid_plugins.studies.ray_workers import RayWorkers
from lreid_plugins.studies.rows import Rows
from lreid_plugins.studies.tuning import trial_task, tune
from lreid_plugins.studies.workers import Task, Workers, carry_out


def compare(
    strategy: str | Sequence[Any] | None = None,
    *,
    seeds: Sequence[int] = (),
    variants: Sequence[Mapping[str, Any]] = (),
    benchmark: str | None = None,
    domains: Sequence[DomainLike] = (),
    unseen: Sequence[DomainLike] = (),
    data_root: PathLike | None = None,
    recipe: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    grid: Mapping[str, Any] | None = None,
    trials: int | None = None,
    sweep: Mapping[str, Any] | None = None,
    baseline: str | None = None,
    device: str | None = None,
    output: PathLike | None = None,
    plugins: Sequence[PluginLike] = (),
    jobs: int = 0,
    ray: str | None = None,
    shard: tuple[int, int] | None = None,
    max_time: float | None = None,
    reuse_edited: bool = False,
    loggers: Sequence[Any] = (),
) -> Study:
    """Run each strategy, and each variant, with each seed. Run again, it goes on where it was.

    What is not stated comes from the runs that `output` already holds. A run that fails is named
    in the result's `problems`.

    Args:
        strategy: a list of methods, or their names joined by commas.
        seeds: each row is run with each of them. Default: 0.
        variants: further rows: a `label`, a `strategy`, and optionally a `recipe`, `settings` and
            a `grid` of its own.
        benchmark: a registered sequence of domains. Default: demo, unless `domains` are given.
        domains: in training order: names of data sets, folders, manifests or `Domain` objects.
        unseen: domains that are only tested.
        data_root: where the named data sets are. Default: LREID_DATA_ROOT.
        recipe: its name. Default: the benchmark's, or compact for `domains`.
        config: a TOML file. Arguments win over it.
        settings: dotted names of settings and of methods' options, as after --set.
        grid: settings with lists of values. Each row's best on held-out people is trained again
            on all of them.
        trials: each row tries so many points of its grid. Default: all, which may be uneven.
        sweep: settings with lists of values. Each value gets a row, one setting at a time.
        baseline: the label of the row that differences are taken from. Default: sft.
        output: the study's folder. Default: runs/study.
        jobs: runs at once, each in a process of its own. With 0 they run in this one.
        ray: the address of a running Ray cluster to send the runs to.
        shard: (i, n) does every nth run, so that n calls with i from 0 or from 1 fill one folder.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
        loggers: wandb, mlflow, text, interactive or MODULE:NAME, or any of Avalanche's loggers.
    """
    request = _request(
        config=config,
        strategy=strategy,
        seeds=seeds,
        variants=variants,
        benchmark=benchmark,
        domains=domains,
        unseen=unseen,
        data_root=data_root,
        recipe=recipe,
        settings=settings,
        grid=grid,
        trials=trials,
        sweep=sweep,
        baseline=baseline,
        device=device,
        output=output,
        plugins=plugins,
    )
    launch = Launch.checked(request.device, max_time, reuse_edited, loggers)
    workers = _workers(jobs, ray, request.device)
    if workers and not all(isinstance(logger, str | type) for logger in launch.loggers):
        raise UserError("A logger cannot move to another process. Give its name, or use jobs=0.")
    work = _Work(request, shard, workers.precision() if isinstance(workers, RayWorkers) else None)
    plans = [row[0].plan for row in work.rows]
    try:
        tried: list[Trial] = []
        if request.is_tuned:
            work.record(work.tasks(plans))
            plans, tried = tune(work.rows, work.seeds[0], work.folder, launch, workers)
        planned = work.tasks(plans)
        pending = unfinished(tasks := planned[work.share], reuse_edited)
        work.record(planned, tried)
        failures = carry_out(pending, launch, workers)
    except (KeyboardInterrupt, Interrupted) as error:
        raise Interrupted("Stopped, unfinished. To go on, run the same command again.") from error
    study = load_study(*(task.path for task in tasks if task.path not in failures))
    problems = [*(f"{path} failed: {why}" for path, why in failures.items()), *study.problems]
    study = Study(study.results, problems, request.baseline, tried, work.swept)
    if work.share.step == 1:
        write_tables(work.folder.path, study, study_tables(study))
        if work.swept:
            from lreid_plugins.reporting.page import write_sensitivity  # Slow to import.

            write_sensitivity(study, work.folder.path)
    return study


def dry_run(**arguments: Any) -> list[Planned]:
    """With the arguments of `compare`. After a grid, each row's first point stands for its best."""
    request = _request(**arguments)
    work, device = _Work(request, arguments.get("shard")), resolve_device(request.device)
    tried = (candidate.trial for row in work.rows for candidate in row if candidate.trial)
    tasks = [trial_task(plan, work.seeds[0], work.folder) for plan in tried]
    trials = {task.path: task for task in tasks}
    rows = [row[0].plan for row in work.rows]
    tasks = [*trials.values(), *work.tasks(rows)[work.share]]
    # A tuned row's stored run may have any point of the grid.
    tuned = {row[0].plan.label for row in work.rows if len(row) > 1}
    known = [t for t in tasks if t.path not in trials and t.plan.label in tuned and t.path.exists()]
    checked = [task for task in tasks if all(task is not other for other in known)]
    pending = unfinished(checked, arguments.get("reuse_edited", False), look_only=True)
    pending += [t for t in known if not finished_result(StoredRun(t.path, t.plan.registry))]
    return preview(tasks, pending, device)


def _request(
    seeds: Sequence[int], grid: Any, sweep: Any, variants: Sequence[Any] = (), **more: Any
) -> Request:
    rows = tuple(map(read_variant, variants))
    grid, sweep = grid or None, sweep or None  # An empty one does not replace the config file's.
    return make_request(seeds=tuple(seeds), grid=grid, sweep=sweep, variants=rows, **more)


class _Work:
    """A request's folder, rows and seeds, checked."""

    def __init__(
        self, request: Request, shard: tuple[int, int] | None, precision: str | None = None
    ) -> None:
        self.folder = folder = StudyFolder(request.output or "runs/study")
        # In this order, because another shard may be starting the study at this moment.
        if not is_free(folder.path) and not folder.file.exists():
            raise UserError(f"{folder.path} already exists and is not a study. Choose another.")
        index, shards = shard or (0, 1)
        if not 0 <= index <= shards or shards < 1:
            raise UserError(f"There is no shard {index} of {shards}. Count them from 0 or from 1.")
        if request.is_tuned and shards > 1:
            raise UserError("A grid is chosen from all its trials at once. Use --jobs or --ray.")
        self.share = slice(index % shards, None, shards)
        rows = Rows(request, folder, precision)
        self.rows, self.swept, request = rows.candidates, rows.swept, rows.request
        self.baseline = request.baseline
        self.seeds = list(dict.fromkeys(request.seeds or [request.seed or 0]))

    def tasks(self, plans: Sequence[Plan]) -> list[Task]:
        seeded = (replace(plan, seed=seed) for seed in self.seeds for plan in plans)
        return [Task(plan, self.folder.run(plan.label, plan.seed)) for plan in seeded]

    def record(self, tasks: Sequence[Task], trials: Sequence[Trial] = ()) -> None:
        record, tuned = self.folder.record(), {trial["label"] for trial in trials}
        runs = (task.path.relative_to(self.folder.path).as_posix() for task in tasks)
        record.runs = list(dict.fromkeys([*record.runs, *runs]))
        record.baseline = self.baseline or record.baseline
        record.trials = [
            *(trial for trial in record.trials if trial["label"] not in tuned),
            *trials,
        ]
        record.swept += [row for row in self.swept if row not in record.swept]
        record.write(self.folder.file)


def _workers(jobs: int, ray: str | None, device: str | None) -> Workers | None:
    if ray:
        return RayWorkers(ray, jobs, device)
    name_device(device)
    return LocalWorkers(jobs, device) if jobs else None
