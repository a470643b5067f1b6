"""A study: variants × seeds on the same data, in one folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lreid_plugins._utils import Interrupted, PathLike, UserError, unknown
from lreid_plugins.config.layers import flatten, merge
from lreid_plugins.config.request import Request, Variant
from lreid_plugins.data.sources import DomainLike
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.reporting.study import Study, load_study
from lreid_plugins.reporting.tables import study_tables, write_tables
from lreid_plugins.runs.plan import Plan, Planner, check_options_apply, registry_for
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.request import make_request
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import Trial
from lreid_plugins.store.staging import is_free
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.studies.local_workers import LocalWorkers
from lreid_plugins.studies.pending import unfinished
from lreid_plugins.studies.ray_workers import RayWorkers
from lreid_plugins.studies.tuning import Candidate, check_can_choose, points, read_grid, tune
from lreid_plugins.studies.workers import Task, Workers, carry_out
from lreid_plugins.training.devices import resolve_device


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
    baseline: str | None = None,
    device: str | None = None,
    output: PathLike | None = None,
    plugins: Sequence[PluginLike] = (),
    jobs: int = 0,
    ray: str | None = None,
    shard: tuple[int, int] | None = None,
    max_time: float | None = None,
    reuse_edited: bool = False,
) -> Study:
    """Run each strategy, and each variant, with each seed. Run again, it goes on where it was.

    A run that fails is named in the result's `problems`.

    Args:
        strategy: a list of methods, or their names joined by commas.
        seeds: each row is run with each of them. Default: 0.
        variants: further rows: a `label`, a `strategy`, and optionally a `recipe` and `settings`.
        benchmark: a registered sequence of domains. Default: demo, unless `domains` are given.
        domains: in training order: names of data sets, folders, manifests or `Domain` objects.
        unseen: domains that are only tested.
        data_root: where the named data sets are. Default: LREID_DATA_ROOT.
        recipe: its name. Default: that of the stored work, the benchmark's, or cpu for `domains`.
        config: a TOML file. Arguments win over it.
        settings: dotted names of settings and of methods' options, as after --set.
        grid: settings with lists of values. Each row gets the best on the validation stream.
        baseline: the label of the row that differences are taken from. Default: sft.
        output: the study's folder. Default: runs/study.
        jobs: runs at once, each in a process of its own. With 0 they run in this one.
        ray: the address of a running Ray cluster to send the runs to.
        shard: (i, n) does every nth run, so that n calls with i from 0 or from 1 fill one folder.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
    """
    arguments: dict[str, Any] = dict(locals()) | {"seeds": tuple(seeds), "grid": grid or None}
    arguments["variants"] = tuple(Variant(**variant) for variant in variants)
    request = make_request(**arguments)
    launch = Launch.of(arguments | {"device": request.device, "data_root": None})
    workers = _workers(jobs, ray, request.device)
    folder = StudyFolder(request.output or "runs/study")
    # In this order, because another shard may be starting the study at this moment.
    if not is_free(folder.path) and not folder.file.exists():
        raise UserError(f"{folder.path} already exists and is not a study. Choose another.")
    request = request.but(recipe=request.recipe or _stored_recipe(folder, request))
    index, shards = shard or (0, 1)
    if not 0 <= index <= shards or shards < 1:
        raise UserError(f"There is no shard {index} of {shards}. Count them from 0 or from 1.")
    if request.grid and shards > 1:
        raise UserError("A grid is chosen from all its trials at once. Use --jobs or --ray for it.")
    rows, seeds = _plan_rows(request), list(dict.fromkeys(request.seeds or [request.seed or 0]))

    def tasks_of(plans: Sequence[Plan]) -> list[Task]:
        seeded = (replace(plan, seed=seed) for seed in seeds for plan in plans)
        return [Task(plan, folder.run(plan.label, plan.seed)) for plan in seeded]

    plans = [row[0].plan for row in rows]
    try:
        trials: list[Trial] = []
        if request.grid:
            _record(folder, tasks_of(plans), request.baseline)
            plans, trials = tune(rows, seeds[0], folder, launch, workers)
        planned = tasks_of(plans)
        tasks = planned[index % shards :: shards]
        pending = unfinished(tasks, reuse_edited)
        _record(folder, planned, request.baseline, trials)
        failures = carry_out(pending, launch, workers)
    except (KeyboardInterrupt, Interrupted) as error:
        raise Interrupted("Stopped, unfinished. To go on, run the same command again.") from error
    study = load_study(*(task.path for task in tasks if task.path not in failures))
    failed = [f"{path} failed: {message}" for path, message in failures.items()]
    problems = [*failed, *study.problems]
    study = replace(study, problems=problems, baseline=request.baseline, trials=trials)
    if shards == 1:
        write_tables(folder.path, study_tables(study))
    return study


def _workers(jobs: int, ray: str | None, device: str | None) -> Workers | None:
    if ray:
        return RayWorkers(ray, jobs, device)
    resolve_device(device)
    return LocalWorkers(jobs, device) if jobs else None


def _plan_rows(request: Request) -> list[list[Candidate]]:
    """For each row of the tables, a plan for each point of the grid that applies to it."""
    listed: Any = request.strategy or ()
    if not isinstance(listed, Sequence):
        listed = [listed]
    strategies = [s for s in listed.split(",") if s.strip()] if isinstance(listed, str) else listed
    variants = [*(Variant(label="", strategy=s) for s in strategies), *request.variants]
    if not variants:
        raise UserError("Name the methods, such as --strategy sft,lwf,aka, or give --config.")
    planner = Planner(registry_for(request.plugins, [variant.strategy for variant in variants]))
    grid = read_grid(request.grid)
    rows = [_candidates(planner, request, variant, grid) for variant in variants]
    plans = [row[0].plan for row in rows]
    used = {method.name for plan in plans for method in plan.methods}
    check_options_apply({**request.settings, **grid}, used, planner.registry)
    check_can_choose(rows)
    labels = Counter(plan.label for plan in plans)
    for label, count in labels.items():
        if count > 1:
            raise UserError(f"Two rows are labelled {label!r}. Give each variant its own label.")
    if request.baseline is not None and request.baseline not in labels:
        raise unknown("baseline", request.baseline, labels)
    return rows


def _candidates(
    planner: Planner, request: Request, variant: Variant, grid: Mapping[str, Sequence[Any]]
) -> list[Candidate]:
    """The grid leaves out other methods' options, and what the variant sets itself."""

    def asked(point: Mapping[str, Any]) -> Request:
        return request.but(
            strategy=variant.strategy,
            recipe=variant.recipe or request.recipe,
            settings=merge(request.settings, variant.settings, point),
        )

    own, names = flatten(variant.settings), {m.name for m in planner.outline(asked({})).methods}
    check_options_apply(own, names, planner.registry)
    others = planner.registry.entries("strategies").keys() - names
    free = {k: v for k, v in grid.items() if k not in own and k.partition(".")[0] not in others}
    return [Candidate(point, planner.plan(asked(point), variant.label)) for point in points(free)]


def _stored_recipe(folder: StudyFolder, request: Request) -> str | None:
    """A study keeps the recipe that it began with, if a benchmark's default has changed since."""
    benchmark = None if request.domains else request.benchmark or "demo"
    own = [variant.label for variant in request.variants if variant.recipe]
    for run in folder.record().runs:
        with suppress(UserError):
            record = RunFolder(folder.path / run).record()
            if benchmark and record.setup.benchmark == benchmark and record.label not in own:
                return record.setup.recipe
    return None


def _record(
    folder: StudyFolder, tasks: Sequence[Task], baseline: str | None, trials: Sequence[Trial] = ()
) -> None:
    record, tuned = folder.record(), {trial["label"] for trial in trials}
    runs = [*record.runs, *(task.path.relative_to(folder.path).as_posix() for task in tasks)]
    record.baseline, record.runs = baseline or record.baseline, list(dict.fromkeys(runs))
    record.trials = [*(trial for trial in record.trials if trial["label"] not in tuned), *trials]
    record.write(folder.file)
