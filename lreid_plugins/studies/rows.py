"""From a study's request to the plans of its rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lreid_plugins._utils import UserError, unknown
from lreid_plugins.config.layers import flatten, merge
from lreid_plugins.config.request import Request, Variant
from lreid_plugins.runs.plan import Planner, check_options_apply, registry_for
from lreid_plugins.store.records import SweptRow
from lreid_plugins.studies.tuning import MAX_POINTS, Candidate, check_can_choose, points, read_grid


def plan_rows(request: Request) -> tuple[list[list[Candidate]], list[SweptRow]]:
    """For each row of the tables, a plan for each point of the grid that applies to it."""
    listed: Any = request.strategy or ()
    if not isinstance(listed, Sequence):
        listed = [listed]
    strategies = [s for s in listed.split(",") if s.strip()] if isinstance(listed, str) else listed
    variants = [*(Variant(label="", strategy=s) for s in strategies), *request.variants]
    if not variants:
        raise UserError("Name the methods, such as --strategy sft,lwf,aka, or give --config.")
    planner = Planner(registry_for(request.plugins, [variant.strategy for variant in variants]))
    grid, sweep = read_grid(request.grid), read_grid(request.sweep, "sweep")
    for name in grid.keys() & sweep.keys():
        raise UserError(f"{name} is both tuned and swept. Keep one of them.")
    if sum(map(len, sweep.values())) > MAX_POINTS:
        raise UserError(f"The sweep has more than the limit of {MAX_POINTS} values.")
    expanded = [pair for variant in variants for pair in _swept(planner, request, variant, sweep)]
    variants = [variant for variant, _ in expanded]
    rows = [_candidates(planner, request, variant, grid) for variant in variants]
    plans = [row[0].plan for row in rows]
    used = {method.name for plan in plans for method in plan.methods}
    check_options_apply({**request.settings, **grid, **sweep}, used, planner.registry)
    check_can_choose(rows)
    labels = Counter(plan.label for plan in plans)
    for label, count in labels.items():
        if count > 1:
            raise UserError(f"Two rows are labelled {label!r}. Give each variant its own label.")
    if request.baseline is not None and request.baseline not in labels:
        raise unknown("baseline", request.baseline, labels)
    return rows, [row for _, row in expanded if row]


def _asked(request: Request, variant: Variant, point: Mapping[str, Any]) -> Request:
    return request.but(
        strategy=variant.strategy,
        recipe=variant.recipe or request.recipe,
        settings=merge(request.settings, variant.settings, point),
    )


def _open_to(
    planner: Planner, request: Request, variant: Variant, values: Mapping[str, Sequence[Any]]
) -> dict[str, Sequence[Any]]:
    """Without other methods' options, and without what the variant sets itself."""
    own = flatten(variant.settings)
    names = {method.name for method in planner.outline(_asked(request, variant, {})).methods}
    check_options_apply(own, names, planner.registry)
    others = planner.registry.entries("strategies").keys() - names
    return {k: v for k, v in values.items() if k not in own and k.partition(".")[0] not in others}


def _swept(
    planner: Planner, request: Request, variant: Variant, sweep: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[Variant, SweptRow | None]]:
    """A variant for each value, or the variant itself if no swept setting applies to it."""
    if not (applying := _open_to(planner, request, variant, sweep)):
        yield variant, None
    method = planner.outline(_asked(request, variant, {}), variant.label).label
    for name, values in applying.items():
        for text, value in {str(value): value for value in values}.items():
            label, settings = f"{method} ({name}={text})", merge(variant.settings, {name: value})
            row = SweptRow(label=label, method=method, setting=name, value=text)
            yield variant.model_copy(update={"label": label, "settings": settings}), row


def _candidates(
    planner: Planner, request: Request, variant: Variant, grid: Mapping[str, Sequence[Any]]
) -> list[Candidate]:
    tried = points(_open_to(planner, request, variant, grid))
    return [Candidate(p, planner.plan(_asked(request, variant, p), variant.label)) for p in tried]
