"""Building a saved test feature with the code of the methods that shaped it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import torch
from torch import nn

from lreid_plugins._utils import UserError
from lreid_plugins._utils.randomness import keyed
from lreid_plugins.models.network import Embedding, ReIDModel

FEATURE_PARTS = ("readout", "test-feature")
"""The parts that give the test feature. The first wins."""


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


def set_up(model: ReIDModel, methods: Sequence[Method]) -> None:
    """As a trainer would, on a `model` that is about to be loaded."""
    with keyed("blank"):
        for method in sorted(methods, key=lambda method: "readout" in method.replaces):
            method.setup(model)


def feature_by_methods(
    model: ReIDModel, methods: Sequence[Method], state: Mapping[str, Any], device: torch.device
) -> nn.Module:
    """With the methods set up on the blank `model`, and given their state from `device`."""
    set_up(model, methods)
    load_network(model, state["model"]).to(device).eval()
    for method in methods:
        method.load_state_dict(state["plugins"][method.name])
    owner = feature_owner(methods)
    return owner.embedder(model) if owner else Embedding(model)


def load_network(model: ReIDModel, weights: Mapping[str, Any]) -> ReIDModel:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise another_network_error() from error
    return model


def another_network_error() -> UserError:
    return UserError(
        "The checkpoint is of another network. Build the model with the same settings. A "
        "method that adds parameters with each domain keeps them in a lreid_plugins.Growing."
    )
