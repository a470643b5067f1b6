"""The built-ins, registered like anyone's plugin. Each hook imports only what it returns."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lreid_plugins.plugins.hookspecs import hookimpl

if TYPE_CHECKING:
    from lreid_plugins.plugins.specs import (
        BackboneSpec,
        BenchmarkSpec,
        DatasetSpec,
        MetricSpec,
        Recipe,
    )
    from lreid_plugins.training.plugin import StrategyPlugin

# A plugin written before one of these was built in may have its name, and must keep working.
GIVE_WAY = frozenset(
    {"dask", "dkp", "ewc", "fuse", "krkc", "lstkc", "lstkc-cpu", "lstkc-plus", "patchkd"}
    | {"compact", "vit", "resnet-mini-gn", "demo-gn"}
)


@hookimpl
def lreid_strategies() -> list[type[StrategyPlugin]]:
    from lreid_plugins.strategies import STRATEGIES

    return STRATEGIES


@hookimpl
def lreid_datasets() -> list[DatasetSpec]:
    from lreid_plugins.data import generated
    from lreid_plugins.data.readers import standard

    return [*standard.DATASETS, *generated.DATASETS]


@hookimpl
def lreid_backbones() -> list[BackboneSpec]:
    from lreid_plugins.models.backbones import BACKBONES

    return BACKBONES


@hookimpl
def lreid_benchmarks() -> list[BenchmarkSpec]:
    from lreid_plugins.data.benchmarks import BENCHMARKS

    return BENCHMARKS


@hookimpl
def lreid_recipes() -> list[Recipe]:
    from lreid_plugins.config.recipes import RECIPES

    return RECIPES


@hookimpl
def lreid_metrics() -> list[MetricSpec]:
    from lreid_plugins.evaluation.scoring import METRICS

    return METRICS
