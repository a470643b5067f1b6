"""A saved step's test feature. Those of the built-in methods are built without the method."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Protocol, TypeVar

from torch import nn

from lreid_plugins._utils import UserError
from lreid_plugins._utils.randomness import keyed
from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.models.network import Embedding, ReIDModel
from lreid_plugins.models.parts import Metric, PooledFeature, ProjectedPool, TwoNetworks, TwoParts
from lreid_plugins.models.prompts import SHAPE, BlockPrompts

FEATURE_PARTS = ("readout", "test-feature")
"""The parts that give the test feature. The first wins."""
READOUTS = ("scatter", "keel")
PROJECTING = ("dkp", "dkp-plus")
PROMPTING = "pad"
UNIT_POOLED = ("lstkc", "bi-c2r", "clip-reid", PROMPTING)
Options = Mapping[str, Mapping[str, Any]]
"""By method."""


class Method(Protocol):
    """The side of a StrategyPlugin that needs no trainer."""

    @property
    def name(self) -> str: ...
    @property
    def replaces(self) -> Sequence[str]: ...
    def setup(self, model: ReIDModel) -> None: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
    def embedder(self, model: ReIDModel) -> nn.Module: ...


MethodT = TypeVar("MethodT", bound=Method)


def feature_owner(
    methods: Sequence[MethodT], parts: Sequence[str] = FEATURE_PARTS
) -> MethodT | None:
    """The method that gives the test feature, if any does."""
    return next((m for part in parts for m in methods if part in m.replaces), None)


def prompt_shape(options: Options) -> dict[str, int]:
    return {name: options[PROMPTING][name] for name in SHAPE} if PROMPTING in options else {}


def built_in_feature(model: ReIDModel, options: Options, state: Mapping[str, Any]) -> nn.Module:
    """`model` is blank, and `options` has the built-in methods that shape the test feature."""
    for name in options.keys() & PROJECTING:
        with keyed("blank"):
            ProjectedPool.install(model, options[name]["cut"])
    if shape := prompt_shape(options):
        with keyed("blank"):
            BlockPrompts.install(model, **shape)
    load_network(model, state["model"])
    for name in options.keys() & READOUTS:
        own, is_fitted = state["plugins"][name], options[name]["channels"] == "fitted"
        metric, channels = own["metric"], own["channel_maps"] if is_fitted else {}
        token = options[name].get("token", False)  # Only keel has the option.
        descriptor = StageDescriptor(model, options[name]["focus"], channels, token)
        return TwoParts(descriptor, Metric(*metric) if metric else nn.Identity())
    if "krkc" in options:
        own = state["plugins"]["krkc"]
        working = load_network(deepcopy(model), own["unmerged"]) if own["merged"] else model
        memory = load_network(deepcopy(model), own["memory"]) if own["has_memory"] else None
        return TwoNetworks(working, memory)
    if options:
        return PooledFeature(model, unit=bool(options.keys() & UNIT_POOLED))
    return Embedding(model)


def set_up(model: ReIDModel, methods: Sequence[Method]) -> None:
    """As a trainer would, on a `model` that is about to be loaded."""
    with keyed("blank"):
        for method in sorted(methods, key=lambda method: "readout" in method.replaces):
            method.setup(model)


def feature_by_methods(
    model: ReIDModel, methods: Sequence[Method], state: Mapping[str, Any]
) -> nn.Module:
    """With the methods set up on the blank `model`, and given their state."""
    set_up(model, methods)
    load_network(model, state["model"])
    for method in methods:
        method.load_state_dict(state["plugins"][method.name])
    owner = feature_owner(methods)
    return owner.embedder(model) if owner else Embedding(model)


def load_network(model: ReIDModel, weights: Mapping[str, Any]) -> ReIDModel:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            "The checkpoint is of another network. Build the model with the same settings. A "
            "method that adds parameters with each domain keeps them in a lreid_plugins.Growing."
        ) from error
    return model
