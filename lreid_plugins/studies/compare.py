"""A study: variants × seeds on the same data, in one folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lreid_plugins._utils.errors import Interrupted, UserError, unknown
from lreid_plugins._utils.files import PathLike, read_json, write_json
from lreid_plugins._utils.hashing import digest
from lreid_plugins.config.request import Request, Variant, make_request
from lreid_plugins.config.settings import flatten, merge
from lreid_plugins.data.sources import DomainLike
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.reporting.study import STUDY_FILE, STUDY_FORMAT, Study, Trial, load_study
from lreid_plugins.reporting.tables import study_tables, write_tables
from lreid_plugins.runs.plan import Plan, Planner, check_options_apply, registry_for
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.start import deadline_in, slug
from lreid_plugins.store.folder import is_free
from lreid_plugins.studies.local_workers import LocalWorkers
from lreid_plugins.studies.pending import unfinished
from lreid_plugins.studies.ray_workers import RayWorkers
from lreid_plugins.studies.sharing import SHARED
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

    `strategy` is a list, or names joined by commas. A variant has a `label`, a `strategy` and
    optionally a `recipe` and `settings`. With `jobs` above 0, that many runs go at once, each in
    a process of its own. `ray` is the address of a running Ray cluster to send them to.
    `shard=(i, n)` does every nth run, so that n calls with i from 0 (or from 1) fill one folder.
    `grid` maps settings to lists of values, of which each row gets the best on the validation
    stream. A run that fails is named in the result's `problems`.
    """
    deadline = deadline_in(max_time)
    request = make_request(
        config,
        strategy=strategy,
        seeds=tuple(seeds),
        variants=tuple(Variant(**variant) for variant in variants),
        benchmark=benchmark,
        domains=domains,
        unseen=unseen,
        data_root=data_root,
        recipe=recipe,
        settings=settings,
        grid=grid or None,
        baseline=baseline,
        device=device,
        output=output,
        plugins=plugins,
    )
    workers = _workers(jobs, ray, request.device)
    folder = Path(request.output or "runs/study")
    # In this order, because another shard may be starting the study at this moment.
    if not is_free(folder) and not (folder / STUDY_FILE).exists():
        raise UserError(f"{folder} already exists and is not a study. Choose another.")
    index, shards = shard or (0, 1)
    if not 0 <= index <= shards or shards < 1:
        raise UserError(f"There is no shard {index} of {shards}. Count them from 0 or from 1.")
    if request.grid and shards > 1:
        raise UserError("A grid is chosen from all its trials at once. Use --jobs or --ray for it.")
    rows, seeds = _plan_rows(request), list(dict.fromkeys(request.seeds or [request.seed or 0]))
    launch = Launch(request.device, deadline=deadline, reuse_edited=reuse_edited, study=folder)

    def tasks_of(plans: Sequence[Plan]) -> list[Task]:
        seeded = (replace(plan, seed=seed) for seed in seeds for plan in plans)
        return [Task(plan, _run_path(folder, plan), folder) for plan in seeded]

    plans = [row[0].plan for row in rows]
    try:
        trials = None
        if request.grid:
            _record(folder, tasks_of(plans), request.baseline, None)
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
    study = replace(study, problems=problems, baseline=request.baseline, trials=trials or [])
    if shards == 1:
        write_tables(folder, study_tables(study))
    return study


def _workers(jobs: int, ray: str | None, device: str | None) -> Workers | None:
    if ray:
        return RayWorkers(ray, jobs, device)
    resolve_device(device)
    return LocalWorkers(jobs, device) if jobs else None


def _plan_rows(request: Request) -> list[list[Candidate]]:
    """For each row of the tables, a plan for each point of the grid that applies to it."""
    listed = request.strategy or ()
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
        return replace(
            request,
            strategy=variant.strategy,
            recipe=variant.recipe or request.recipe,
            settings=merge(request.settings, variant.settings, point),
        )

    own, names = flatten(variant.settings), {m.name for m in planner.outline(asked({})).methods}
    check_options_apply(own, names, planner.registry)
    others = planner.registry.entries("strategies").keys() - names
    free = {k: v for k, v in grid.items() if k not in own and k.partition(".")[0] not in others}
    return [Candidate(point, planner.plan(asked(point), variant.label)) for point in points(free)]


def _run_path(folder: Path, plan: Plan) -> Path:
    name = slug(plan.label)
    if name != plan.label or name in (SHARED, "figures", "tables"):
        name = f"{name}-{digest(plan.label)[:6]}"
    return folder / name / f"seed-{plan.seed}"


def _record(
    folder: Path, tasks: Sequence[Task], baseline: str | None, trials: list[Trial] | None
) -> None:
    """What was planned, so that a report can name the runs that are missing."""
    file = folder / STUDY_FILE
    earlier = read_json(file, "format", STUDY_FORMAT) if file.exists() else {}
    runs = [*earlier.get("runs", ()), *(task.path.relative_to(folder).as_posix() for task in tasks)]
    tuned = {trial["label"] for trial in trials or ()}
    kept = [trial for trial in earlier.get("trials", ()) if trial["label"] not in tuned]
    content = {
        "baseline": baseline or earlier.get("baseline"),
        "runs": list(dict.fromkeys(runs)),
        "trials": [*kept, *(trials or ())],
    }
    write_json(file, {"format": STUDY_FORMAT, **content})
