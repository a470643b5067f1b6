"""The hooks. They only register things; training events are Avalanche's callbacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from lreid_plugins.plugins.specs import (
        BackboneSpec,
        BenchmarkSpec,
        DatasetSpec,
        MetricSpec,
        Recipe,
    )
    from lreid_plugins.training.plugin import StrategyPlugin

PROJECT = "lreid_plugins"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def lreid_strategies() -> list[type[StrategyPlugin]]:
    """Methods, for --strategy."""
    raise NotImplementedError


@hookspec
def lreid_datasets() -> list[DatasetSpec]:
    """Data sets, for --domain and --unseen."""
    raise NotImplementedError


@hookspec
def lreid_backbones() -> list[BackboneSpec]:
    """Networks, for model.backbone."""
    raise NotImplementedError


@hookspec
def lreid_benchmarks() -> list[BenchmarkSpec]:
    """Sequences of domains, for --benchmark."""
    raise NotImplementedError


@hookspec
def lreid_recipes() -> list[Recipe]:
    """Named settings, for --recipe."""
    raise NotImplementedError


@hookspec
def lreid_metrics() -> list[MetricSpec]:
    """Scores that every domain gets after every step."""
    raise NotImplementedError
