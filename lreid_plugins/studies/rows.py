"""From a study's request to the plans of its rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lreid_plugins._utils import UserError, unknown
from lreid_plugins.config.layers import flatten, merge
from lreid_plugins.config.request import Request, Variant
from lreid_plugins.runs.plan import Plan, Planner, registry_for, strategy_parts
from lreid_plugins.store.records import SweptRow
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.studies.stored import StoredStudy
from lreid_plugins.studies.tuning import (
    MAX_POINTS,
    Candidate,
    check_can_choose,
    points,
    read_grid,
    usual_hold_out,
)

Values = Mapping[str, Sequence[Any]]
HELD_OUT = "data.validation_identities"


class Rows:
    """The rows of a study's tables, each as a plan for each point of the grid that applies."""

    def __init__(self, request: Request, folder: StudyFolder, precision: str | None) -> None:
        variants = _variants(request)
        self._planner = Planner(
            registry_for(request.plugins, [v.strategy for v in variants]), precision
        )
        self._stored = StoredStudy(folder, self._planner.registry, request)
        self.request = self._stored.completed(request)
        grid, sweep = read_grid(request.grid), read_grid(request.sweep, "sweep")
        tuned = {name for variant in variants for name in read_grid(variant.grid)} | grid.keys()
        clashes = sorted(tuned & sweep.keys())
        if clashes:
            raise UserError(f"{clashes[0]} is both tuned and swept. Keep one of them.")
        if request.trials is not None and (request.trials < 2 or not tuned):
            raise UserError(
                "--trials takes 2 or more, and draws them from a grid. Give one, such as "
                "--grid train.lr=0.0001,0.0003,0.001."
            )
        if sum(map(len, sweep.values())) > MAX_POINTS:
            raise UserError(f"The sweep has more than the limit of {MAX_POINTS} values.")

        self.swept: list[SweptRow] = []
        variants = [each for variant in variants for each in self._swept(variant, sweep)]
        self.candidates = [self._candidates(variant, grid) for variant in variants]
        plans = [row[0].plan for row in self.candidates]
        used = {method.name for plan in plans for method in plan.methods}
        self._planner.registry.check_options_apply({**request.settings, **grid, **sweep}, used)
        check_can_choose(self.candidates)
        labels = Counter(plan.label for plan in plans)
        for label, count in labels.items():
            if count > 1:
                raise UserError(f"Two rows are labelled {label!r}. Give each variant its own.")
        if request.baseline is not None and request.baseline not in labels:
            raise unknown("baseline", request.baseline, labels)

    def _method_names(self, variant: Variant) -> list[str]:
        names = (getattr(part, "name", part) for part in strategy_parts(variant.strategy))
        return [self._planner.registry.get("strategies", name).name for name in names]

    def _label(self, variant: Variant) -> str:
        return variant.label or "+".join(self._method_names(variant))

    def _open_to(self, variant: Variant, values: Values) -> Values:
        """Without other methods' options, and without what the variant sets itself."""
        registry, names = self._planner.registry, set(self._method_names(variant))
        fixed = flatten(variant.settings)
        registry.check_options_apply(fixed, names)
        others = registry.entries("strategies").keys() - names
        return {k: v for k, v in values.items() if k not in fixed and k.split(".")[0] not in others}

    def _swept(self, variant: Variant, sweep: Values) -> list[Variant]:
        """A variant for each value, or the variant itself if no swept setting applies to it."""
        method, variants = self._label(variant), []
        for name, values in self._open_to(variant, sweep).items():
            for text, value in {str(value): value for value in values}.items():
                label, settings = (
                    f"{method} ({name}={text})",
                    merge(variant.settings, {name: value}),
                )
                self.swept.append(SweptRow(label=label, method=method, setting=name, value=text))
                variants.append(variant.model_copy(update={"label": label, "settings": settings}))
        return variants or [variant]

    def _candidates(self, variant: Variant, grid: Values) -> list[Candidate]:
        label, benchmark = self._label(variant), self._planner.benchmark(self.request)
        earlier = self._stored.earlier(label, benchmark.name if benchmark else None)

        def plan(point: Mapping[str, Any], held_out: int | None = None) -> Plan:
            settings = merge(self.request.settings, variant.settings, point)
            if held_out is not None:
                settings[HELD_OUT] = held_out
            recipe = variant.recipe or self.request.recipe
            asked = self.request.but(strategy=variant.strategy, recipe=recipe, settings=settings)
            return self._planner.plan(asked, label, earlier)

        if not self.request.is_tuned:
            return [Candidate({}, plan({}), None)]
        found = points(label, self._grid_of(variant, grid), self.request.trials)
        winners = [plan(point, self._stored.held_out_of_rows()) for point in found]
        if len(found) == 1:
            return [Candidate(found[0], winners[0], None)]
        stated = merge(self.request.file_settings, self.request.settings, variant.settings)
        known = self._stored.held_out_of_trials() or usual_hold_out(winners[0])
        return [
            Candidate(point, winner, plan(point, stated.get(HELD_OUT, known)))
            for point, winner in zip(found, winners, strict=True)
        ]

    def _grid_of(self, variant: Variant, shared: Values) -> Values:
        variant_grid = read_grid(variant.grid)
        self._planner.registry.check_options_apply(variant_grid, set(self._method_names(variant)))
        clashes = sorted(variant_grid.keys() & flatten(variant.settings).keys())
        if clashes:
            raise UserError(f"{variant.label} both sets and tunes {clashes[0]}. Keep one of them.")
        return {**self._open_to(variant, shared), **variant_grid}


def _variants(request: Request) -> list[Variant]:
    strategies: Any = request.strategy or ()
    if isinstance(strategies, str):
        strategies = [name for name in strategies.split(",") if name.strip()]
    elif not isinstance(strategies, Sequence):
        strategies = [strategies]
    variants = [*(Variant(label="", strategy=s) for s in strategies), *request.variants]
    if not variants:
        raise UserError("Name the methods, such as --strategy sft,lwf,aka, or give --config.")
    return variants
