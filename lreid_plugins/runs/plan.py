"""From a request to a checked plan. Every mistake is found here, before anything is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from pydantic_core import to_jsonable_python

from lreid_plugins._utils import UserError, digest, unknown
from lreid_plugins.compute.devices import best_precision, name_device
from lreid_plugins.compute.onnx_engine import runtime
from lreid_plugins.config.layers import build_settings, merge, over_recipe, stated_groups
from lreid_plugins.config.options import Option, describe_options, instantiate, option_values
from lreid_plugins.config.recipes import DEFAULT_RECIPE
from lreid_plugins.config.request import Request
from lreid_plugins.config.settings import SECTIONS, Settings, declared
from lreid_plugins.data.domain import Domain, check_clothes_rule
from lreid_plugins.data.sources import DomainLike, DomainLoader, find_data_root
from lreid_plugins.models.factory import build_model, find_backbone, weights_digest
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.plugins.specs import BenchmarkSpec
from lreid_plugins.runs.environment import environment
from lreid_plugins.runs.inputs import Data, check_data, facts_of
from lreid_plugins.runs.origin import origin_of, starting_model
from lreid_plugins.store.checkpoint import write_checkpoint
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import RunRecord, Setup, Terms
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.seen import inherited
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.staging import staged
from lreid_plugins.training.plugin import (
    StrategyPlugin,
    check_stack,
    learns_at_once,
    trains_network,
)
from lreid_plugins.training.trainer import ReIDTrainer


@dataclass(frozen=True)
class Outline:
    """A request with its names and settings checked. No image or weight has been read."""

    registry: Registry
    methods: list[StrategyPlugin]
    settings: Settings
    loader: DomainLoader
    sources: tuple[Sequence[DomainLike], Sequence[DomainLike]]
    """The seen and the unseen domains, as they were named."""
    seed: int
    recipe: str
    benchmark: str | None
    label: str
    chose_weights: bool
    """False if `model.weights` is the recipe's."""
    groups: list[str]
    """The methods that the request, and not only the recipe, names in `train.groups`."""

    @property
    def strategy(self) -> str:
        return "+".join(method.name for method in self.methods)

    def setup(self) -> Setup:
        methods, backbone = self.methods, self.settings.model.backbone
        return Setup(
            benchmark=self.benchmark,
            recipe=self.recipe,
            settings=self.settings.model_dump(mode="json"),
            options={m.name: to_jsonable_python(option_values(m)) for m in methods},
            terms={f"{m.name}.{o.name}": _terms(o) for m in methods for o in describe_options(m)},
            revisions={method.name: method.revision for method in methods},
            sources=self.registry.source_digests([method.name for method in methods], backbone),
        )

    def model(self, with_weights: bool = True) -> ReIDModel:
        spec = find_backbone(self.registry, self.settings.model)
        if with_weights:
            return starting_model(spec, self.settings, self.seed)
        return build_model(spec, self.settings, self.seed, with_weights=False)


@dataclass(frozen=True)
class Plan(Outline):
    data: Data
    weights: str | None
    """A digest of the starting weights; None for a random start."""

    def setup(self) -> Setup:
        facts = {c.domain.name: facts_of(c) for c in (*self.data.seen, *self.data.unseen)}
        more = {"weights": self.weights, "domains": facts, "missing": self.data.missing}
        return super().setup().model_copy(update=more)

    def create_folder(self, path: Path, device: torch.device) -> None:
        """It appears whole, so it can be resumed as soon as it exists."""
        # A method refuses a network that it cannot work on when it is set up.
        methods = [method.fresh() for method in self.methods]
        model = self.model(with_weights=False)
        trial = ReIDTrainer(model=model, plugins=methods, settings=self.settings, device="cpu")
        trial.check_groups(self.groups)
        with staged(path) as stage:
            self.write_into(RunFolder(stage), path, device)

    def write_into(self, folder: RunFolder, path: Path, device: torch.device) -> None:
        """`folder` is the stage that is going to become `path`."""
        methods, model = self.methods, self.model()
        record = RunRecord(
            strategy=self.strategy,
            label=self.label,
            seed=self.seed,
            seen=[checked.domain.name for checked in self.data.seen],
            unseen=[checked.domain.name for checked in self.data.unseen],
            at_once=learns_at_once(methods),
            own_network=[
                m.name for m in methods if {"network", "test-feature", "readout"} & set(m.replaces)
            ],
            per_domain_state={m.name: m.per_domain_state for m in methods if m.per_domain_state},
            trains=trains_network(methods),
            setup=self.setup().model_copy(update={"hub_weights": model.hub_weights}),
            data_root=str(self.data.root) if self.data.root else None,
            plugin_files=[str(file) for file in self.registry.plugin_files],
            started_from=origin_of(self.settings),
            environment=environment(device),
        )
        for checked in (*self.data.seen, *self.data.unseen):
            StoredSplit.save(checked, self.data.root, path, folder)
        write_checkpoint(folder.start, {"model": model.state_dict()})
        folder.write_record(record)


def _terms(option: Option) -> Terms:
    absent = to_jsonable_python(option.absent, fallback=lambda _: None)
    return Terms(affects_scores=option.affects_scores, absent=absent)


def named_method(
    name: str, options: Mapping[str, Any], registry: Registry | None = None
) -> StrategyPlugin:
    if "+" in name:
        raise UserError(
            f"{name!r} is a stack of several methods. Create or check each by its own name, and "
            "give a trainer all of them as plugins=[...]."
        )
    return instantiate((registry or Registry()).get("strategies", name), options)


def strategy_parts(strategy: Any) -> list[Any]:
    """A stack as its names, classes or objects."""
    if strategy is None:
        raise UserError("Name a strategy, such as --strategy aka. See `lreid-bench list`.")
    if isinstance(strategy, str):
        if "," in strategy:
            raise UserError("A run has one strategy. Stack with +, or use `lreid-bench compare`.")
        return [part.strip() for part in strategy.split("+")]
    if isinstance(strategy, list | tuple):
        return [part for member in strategy for part in strategy_parts(member)]
    method_class = strategy if isinstance(strategy, type) else type(strategy)
    if not issubclass(method_class, StrategyPlugin):
        raise UserError(
            f"{method_class.__name__} is not a StrategyPlugin. Avalanche's own plugins go in "
            "ReIDTrainer(plugins=[...])."
        )
    return [strategy]


def registry_for(plugins: Sequence[Any], strategies: Sequence[Any]) -> Registry:
    """Methods that are passed as objects or classes need no hook."""
    parts = [part for strategy in strategies for part in strategy_parts(strategy)]
    given = [*plugins, *(part for part in parts if not isinstance(part, str))]
    return Registry(type(part) if isinstance(part, StrategyPlugin) else part for part in given)


@dataclass(frozen=True)
class Earlier:
    """What a stored run was set up with. All that a request leaves unstated comes from here."""

    recipe: str
    settings: Settings
    options: Mapping[str, Mapping[str, Any]]

    @classmethod
    def of(cls, run: StoredRun, methods: Sequence[StrategyPlugin]) -> Self:
        return cls(run.setup.recipe, run.settings, {m.name: option_values(m) for m in methods})


class Planner:
    """Makes plans that share one registry, and reads each set of data once."""

    def __init__(self, registry: Registry, precision: str | None = None) -> None:
        """`precision` is the best one of the machines that train, if they are not this one."""
        self.registry, self._precision = registry, precision
        self._data: dict[str, Data] = {}
        self._weights: dict[str, str | None] = {}

    def plan(self, request: Request, label: str = "", earlier: Earlier | None = None) -> Plan:
        outline = self.outline(request, label, earlier)
        settings = outline.settings
        trains = trains_network(outline.methods)
        if settings.eval.engine == "onnx":
            runtime()
        origin = origin_of(settings)
        key = digest(settings.data.model_dump(), trains, origin and origin.model_dump())
        if key not in self._data:
            seen, unseen, missing = outline.loader.load_all(*outline.sources)
            check_clothes_rule([*seen, *unseen], settings.data)
            # Reading every image can take minutes, so the quick checks come first.
            _check_starting_weights(outline, seen)
            self._weights_digest(outline)
            checked = check_data(seen, unseen, inherited(origin), settings, trains)
            self._data[key] = Data(*checked, missing, outline.loader.root)
        data = self._data[key]
        _check_starting_weights(outline, [checked.domain for checked in data.seen])
        return Plan(**vars(outline), data=data, weights=self._weights_digest(outline))

    def outline(self, request: Request, label: str = "", earlier: Earlier | None = None) -> Outline:
        spec = self.benchmark(request)
        stated: list[Mapping[str, Any]] = [request.file_settings, request.settings]
        if earlier and (request.recipe or earlier.recipe).lower() == earlier.recipe:
            # The stored values stand for the recipe, which may have changed or gone since.
            recipe, kept_options = earlier.recipe, earlier.options
            flat = over_recipe(earlier.settings.dotted(), *stated)
            chose_weights = True
        else:
            name = request.recipe or (spec.recipe if spec else DEFAULT_RECIPE)
            found = self.registry.get("recipes", name)
            recipe, kept_options = found.name, {}
            stated.insert(0, spec.settings if spec else {})
            flat = over_recipe(found.settings, *stated)
            chose_weights = "model.weights" in merge(*stated)
        options = self._take_options(flat)
        settings = build_settings(flat)
        parts = strategy_parts(request.strategy)
        methods = [self._method(part, kept_options, options) for part in parts]
        check_stack(methods)
        groups = stated_groups(request.file_settings, request.settings)
        strangers = [name for name in groups if name not in self.registry.entries("strategies")]
        if strangers:
            raise unknown(
                "method in train.groups", strangers[0], self.registry.entries("strategies")
            )
        backbone = find_backbone(self.registry, settings.model)
        settled = {"model.backbone": backbone.name}
        if settings.train.precision == "auto":
            settled["train.precision"] = self._auto_precision(request, earlier)
        settings = build_settings(flat, settled)

        return Outline(
            self.registry,
            methods,
            settings,
            DomainLoader(self.registry, find_data_root(request.data_root), settings.data),
            (
                spec.seen if spec else request.domains,
                [*(spec.unseen if spec else ()), *request.unseen],
            ),
            request.seed or 0,
            recipe,
            spec.name if spec else None,
            label or "+".join(method.name for method in methods),
            chose_weights,
            [method.name for method in methods if method.name in groups],
        )

    def _auto_precision(self, request: Request, earlier: Earlier | None) -> str:
        """It is stored, so that a run goes on as it began on whatever machine."""
        if earlier:
            return earlier.settings.train.precision
        return self._precision or best_precision(name_device(request.device))

    def benchmark(self, request: Request) -> BenchmarkSpec | None:
        if request.benchmark and request.domains:
            raise UserError("Give either --benchmark or --domain, not both.")
        if request.domains:
            return None
        return self.registry.get("benchmarks", request.benchmark or "demo")

    def _take_options(self, flat: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Move `<strategy>.<option>` out of the settings."""
        options: dict[str, dict[str, Any]] = {}
        strategies = self.registry.entries("strategies")
        for name in [name for name in flat if name.partition(".")[0] not in SECTIONS]:
            owner, _, option = name.partition(".")
            if owner not in strategies:
                known = [
                    f"{strategy}.{found.name}"
                    for strategy, entry in strategies.items()
                    for found in describe_options(entry.value)
                ]
                names = [*declared(), *known]
                ending = [full for full in names if full.endswith(f".{name}")]
                raise unknown("setting", name, ending or names)
            options.setdefault(owner, {})[option] = flat.pop(name)
        return options

    def _method(
        self, part: Any, kept: Mapping[str, Mapping[str, Any]], stated: dict[str, dict[str, Any]]
    ) -> StrategyPlugin:
        method_class = self.registry.get("strategies", part if isinstance(part, str) else part.name)
        name = method_class.name
        given = option_values(part) if isinstance(part, StrategyPlugin) else {}
        return instantiate(method_class, {**kept.get(name, {}), **given, **stated.get(name, {})})

    def _weights_digest(self, outline: Outline) -> str | None:
        settings = outline.settings.model
        key = digest(settings.model_dump())
        if key not in self._weights:
            backbone = replace(outline, seed=0).model().backbone
            random_start = settings.weights.lower() == "none"
            self._weights[key] = None if random_start else weights_digest(backbone)
        return self._weights[key]


def _check_starting_weights(outline: Outline, seen: Sequence[Domain]) -> None:
    real = [domain.name for domain in seen if not domain.generated]
    if real and outline.settings.model.weights.lower() == "none" and not outline.chose_weights:
        raise UserError(
            f"The recipe {outline.recipe!r} starts from random weights, which learn little from "
            f"data such as {real[0]!r}. Use --recipe {DEFAULT_RECIPE}, or ask for a random start "
            "with --set model.weights=none."
        )
