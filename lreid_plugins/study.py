"""A study: variants × seeds on the same data, in one folder."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lreid_plugins.config import Request, Variant, make_request
from lreid_plugins.data.sources import DomainLike
from lreid_plugins.errors import Interrupted, UserError, refuse, unknown
from lreid_plugins.experiment import deadline_in, slug
from lreid_plugins.files import PathLike, read_json, write_json
from lreid_plugins.hashing import digest
from lreid_plugins.registry import PluginLike
from lreid_plugins.reporting.collection import STUDY_FILE, STUDY_FORMAT, Study, load_study
from lreid_plugins.reporting.tables import study_tables, write_tables
from lreid_plugins.runs.folder import RunFolder, is_free
from lreid_plugins.runs.local_workers import LocalWorkers
from lreid_plugins.runs.plan import Plan, Planner, check_options_apply, registry_for
from lreid_plugins.runs.ray_workers import RayWorkers
from lreid_plugins.runs.runner import finished_result
from lreid_plugins.runs.setups import changes
from lreid_plugins.runs.sharing import SHARED
from lreid_plugins.runs.stored import StoredRun
from lreid_plugins.runs.walk import Conditions
from lreid_plugins.runs.workers import Task, Workers, carry_out
from lreid_plugins.settings import flatten, merge
from lreid_plugins.training.devices import resolve_device

log = logging.getLogger(__name__)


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
    A run that fails is named in the result's `problems`.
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
    planned = [Task(plan, _run_path(folder, plan), folder) for plan in _plan_all(request)]
    tasks = planned[index % shards :: shards]
    pending = _unfinished(tasks, reuse_edited)
    _record(folder, planned, request.baseline)
    conditions = Conditions(
        request.device, deadline=deadline, reuse_edited=reuse_edited, study=folder
    )
    try:
        failures = carry_out(pending, conditions, workers)
    except (KeyboardInterrupt, Interrupted) as error:
        raise Interrupted("Stopped, unfinished. To go on, run the same command again.") from error
    study = load_study(*(task.path for task in tasks if task.path not in failures))
    failed = [f"{path} failed: {message}" for path, message in failures.items()]
    study = replace(study, problems=[*failed, *study.problems], baseline=request.baseline)
    if shards == 1:
        write_tables(folder, study_tables(study))
    return study


def _workers(jobs: int, ray: str | None, device: str | None) -> Workers | None:
    if ray:
        return RayWorkers(ray, jobs, device)
    resolve_device(device)
    return LocalWorkers(jobs, device) if jobs else None


def _plan_all(request: Request) -> list[Plan]:
    listed = request.strategy or ()
    if not isinstance(listed, Sequence):
        listed = [listed]
    strategies = [s for s in listed.split(",") if s.strip()] if isinstance(listed, str) else listed
    variants = [*(Variant(label="", strategy=s) for s in strategies), *request.variants]
    if not variants:
        raise UserError("Name the methods, such as --strategy sft,lwf,aka, or give --config.")
    planner = Planner(registry_for(request.plugins, [variant.strategy for variant in variants]))
    plans = []
    for variant in variants:
        own = replace(
            request,
            strategy=variant.strategy,
            recipe=variant.recipe or request.recipe,
            settings=merge(request.settings, variant.settings),
        )
        plan = planner.plan(own, variant.label)
        names = {method.name for method in plan.methods}
        check_options_apply(flatten(variant.settings), names, planner.registry)
        plans.append(plan)
    used = {method.name for plan in plans for method in plan.methods}
    check_options_apply(request.settings, used, planner.registry)
    labels = Counter(plan.label for plan in plans)
    for label, count in labels.items():
        if count > 1:
            raise UserError(f"Two rows are labelled {label!r}. Give each variant its own label.")
    if request.baseline is not None and request.baseline not in labels:
        raise unknown("baseline", request.baseline, labels)
    seeds = dict.fromkeys(request.seeds or [request.seed or 0])
    return [replace(plan, seed=seed) for seed in seeds for plan in plans]


def _run_path(folder: Path, plan: Plan) -> Path:
    name = slug(plan.label)
    if name != plan.label or name in (SHARED, "figures", "tables"):
        name = f"{name}-{digest(plan.label)[:6]}"
    return folder / name / f"seed-{plan.seed}"


def _unfinished(tasks: Sequence[Task], reuse_edited: bool) -> list[Task]:
    started = {}
    for task in tasks:
        try:
            started[task.path] = StoredRun(task.path, task.plan.registry)
        except UserError:  # Not begun, or damaged: then that run alone fails, later.
            continue
    refuse(
        "The study's folder holds runs that were set up differently. Choose another folder:",
        [
            f"{t.path}: {c}"
            for t in tasks
            if t.path in started
            for c in changes(started[t.path].manifest, t.plan.setup(), t.plan.seed)
        ],
    )
    pending = []
    for task in tasks:
        stored = started.get(task.path)
        edited = ", ".join(stored.edited_sources()) if stored else ""
        if edited and not reuse_edited:
            aside = task.path.with_name(f".edited-{task.path.name}-{time.time_ns()}")
            with RunFolder(task.path).locked():
                task.path.rename(aside)
            log.warning("%s was edited, so it runs again. Its old run is now %s.", edited, aside)
        elif stored and _is_finished(stored):
            note = f", although {edited} was edited" if edited else ""
            log.info("Skipping %s, which is finished%s.", task.path, note)
            continue
        pending.append(task)
    return pending


def _is_finished(stored: StoredRun) -> bool:
    try:
        return finished_result(stored) is not None
    except UserError:
        return False


def _record(folder: Path, tasks: Sequence[Task], baseline: str | None) -> None:
    """What was planned, so that a report can name the runs that are missing."""
    file = folder / STUDY_FILE
    earlier = read_json(file, "format", STUDY_FORMAT) if file.exists() else {}
    runs = [*earlier.get("runs", ()), *(task.path.relative_to(folder).as_posix() for task in tasks)]
    content = {"baseline": baseline or earlier.get("baseline"), "runs": list(dict.fromkeys(runs))}
    write_json(file, {"format": STUDY_FORMAT, **content})
