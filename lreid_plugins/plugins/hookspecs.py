"""The hooks. They only register things; training events are Avalanche's callbacks."""

from __future__ import annotations

import pluggy

import lreid_plugins as lp

PROJECT = "lreid_plugins"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def lreid_strategies() -> list[type[lp.StrategyPlugin]]:
    """Methods, for --strategy."""


@hookspec
def lreid_datasets() -> list[lp.DatasetSpec]:
    """Data sets, for --domain and --unseen."""


@hookspec
def lreid_backbones() -> list[lp.BackboneSpec]:
    """Networks, for model.backbone."""


@hookspec
def lreid_benchmarks() -> list[lp.BenchmarkSpec]:
    """Sequences of domains, for --benchmark."""


@hookspec
def lreid_recipes() -> list[lp.Recipe]:
    """Named settings, for --recipe."""


@hookspec
def lreid_metrics() -> list[lp.MetricSpec]:
    """Scores that every domain gets after every step."""
