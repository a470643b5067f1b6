"""Choosing settings from a grid. A trial holds no test image, so none can steer the choice."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from lreid_plugins._utils import TrainingError, UserError
from lreid_plugins.config.layers import flatten
from lreid_plugins.data.record import identities
from lreid_plugins.runs.plan import Plan
from lreid_plugins.runs.process import Launch
from lreid_plugins.store.records import Trial
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.studies.pending import unfinished
from lreid_plugins.studies.workers import Task, Workers, carry_out

MAX_POINTS = 256
HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 100


class Candidate(NamedTuple):
    settings: dict[str, Any]
    plan: Plan
    """As it is run if it wins."""
    trial: Plan | None
    """As it is tried, with some people held out. None where a row has nothing to choose."""


def read_grid(given: Mapping[str, Any] | None, kind: str = "grid") -> dict[str, list[Any]]:
    """Dotted names and their values, which come as a list or as text with commas."""
    grid = {}
    for name, values in flatten(given or {}).items():
        if isinstance(values, str):
            values = [part.strip() for part in values.split(",") if part.strip()]
        if not isinstance(values, list | tuple) or not values:
            raise UserError(f"The {kind}'s {name} needs a list of values, such as [0.5, 1, 2].")
        if name.startswith("data.") and name != "data.image_size":
            raise UserError(f"{name} changes the data that rows are compared on. Use --set.")
        grid[name] = list(values)
    return grid


def points(
    label: str, grid: Mapping[str, Sequence[Any]], trials: int | None
) -> list[dict[str, Any]]:
    """All of a row's grid, or so many `trials` from it. Rows with one grid get the same ones."""
    count = math.prod(map(len, grid.values()))
    if trials is not None and trials > count:
        raise UserError(
            f"--trials {trials} gives every row as many, and the grid of {label} has only {count}. "
            "Add values of a setting that all methods have, such as train.lr, or ask for fewer."
        )
    if (trials or count) > MAX_POINTS:
        raise UserError(
            f"The grid gives {label} {trials or count:,} trials. The limit is {MAX_POINTS}: draw "
            "fewer with --trials."
        )
    if trials in (None, count):
        combinations = itertools.product(*grid.values())
        return [dict(zip(grid, values, strict=True)) for values in combinations]
    from sklearn.model_selection import ParameterSampler  # Slow to import.

    return list(ParameterSampler(dict(grid), trials, random_state=0))


def usual_hold_out(plan: Plan) -> int:
    """How many people the trials hold out of each domain, unless the user says."""
    labelled = [checked.domain for checked in plan.data.seen if not checked.domain.is_track_site]
    fewest = min((len(identities(domain.train)) for domain in labelled), default=0)
    return min(max(2, round(HELD_OUT_SHARE * fewest)), MOST_HELD_OUT)


def check_can_choose(rows: Sequence[Sequence[Candidate]]) -> None:
    for plan in (row[0].trial for row in rows if row[0].trial):
        for domain in (checked.domain for checked in plan.data.seen):
            if not (domain.validation and domain.validation.query):
                raise UserError(
                    f"A grid is chosen on held-out identities, and {domain.name!r} has none that "
                    "can be matched. Raise data.validation_identities, such as to 50."
                )


def tune(
    rows: Sequence[Sequence[Candidate]],
    seed: int,
    study: StudyFolder,
    launch: Launch,
    workers: Workers | None,
) -> tuple[list[Plan], list[Trial]]:
    """Each row's best plan, and the record of all trials. A tie goes to the earlier point."""
    tasks = [[trial_task(c.trial, seed, study) for c in row if c.trial] for row in rows]
    distinct = list({task.path: task for row in tasks for task in row}.values())
    pending = unfinished(distinct, launch.reuse_edited)
    failures = carry_out(pending, replace(launch, loggers=()), workers)
    plans, trials = [], []
    for row, row_tasks in zip(rows, tasks, strict=True):
        results = [None if task.path in failures else load_result(task.path) for task in row_tasks]
        scores = [_validation_map(result) if result else None for result in results]
        scored = [score for score in scores if score is not None]
        if row_tasks and not scored:
            label, cause = row[0].plan.label, failures[row_tasks[0].path]
            raise TrainingError(f"Every trial of {label} failed. The first: {cause}")
        best = scores.index(max(scored)) if row_tasks else 0
        plans.append(row[best].plan)
        trials += [
            Trial(
                label=row[place].plan.label,
                settings=to_jsonable_python(row[place].settings),
                validation_mAP=scores[place],
                chosen=place == best,
                train_seconds=result.cost["train_seconds"] if result else None,
            )
            for place, result in enumerate(results)
        ]
    return plans, trials


def trial_task(plan: Plan, seed: int, study: StudyFolder) -> Task:
    """The plan without its test images."""
    seen = [replace(c, domain=replace(c.domain, query=(), gallery=())) for c in plan.data.seen]
    plan = replace(plan, seed=seed, data=replace(plan.data, seen=seen, unseen=[]))
    return Task(plan, study.trial(plan.setup(), seed))


def _validation_map(result: Result) -> float:
    cells = result.steps[-1]["validation"].values()
    return statistics.fmean(cell["mAP"] for cell in cells)
