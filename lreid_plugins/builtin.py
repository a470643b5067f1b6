"""The built-ins, registered like anyone's plugin. Each hook imports only what it returns."""

from __future__ import annotations

import lreid_plugins as lp
from lreid_plugins.plugins.hookspecs import hookimpl


@hookimpl
def lreid_strategies() -> list[type[lp.StrategyPlugin]]:
    from lreid_plugins.strategies import STRATEGIES

    return STRATEGIES


@hookimpl
def lreid_datasets() -> list[lp.DatasetSpec]:
    from lreid_plugins.data.benchmarks import DATASETS

    return DATASETS


@hookimpl
def lreid_backbones() -> list[lp.BackboneSpec]:
    from lreid_plugins.models.torchreid_backbones import BACKBONES

    return BACKBONES


@hookimpl
def lreid_benchmarks() -> list[lp.BenchmarkSpec]:
    from lreid_plugins.data.benchmarks import BENCHMARKS

    return BENCHMARKS


@hookimpl
def lreid_recipes() -> list[lp.Recipe]:
    from lreid_plugins.config.recipes import RECIPES

    return list(RECIPES.values())


@hookimpl
def lreid_metrics() -> list[lp.MetricSpec]:
    from lreid_plugins.evaluation.scoring import METRICS

    return METRICS
