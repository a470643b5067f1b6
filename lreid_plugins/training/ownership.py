"""Whose each trained parameter is, and which share of its owner's rate it gets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import nn

from lreid_plugins._utils import UserError
from lreid_plugins.config.settings import TrainSettings
from lreid_plugins.models.backbone import Backbone
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.training.plugin import CALLBACKS, StrategyPlugin, state_attributes

NETWORK = "model"
"""The name of the network's parameter group. Each method's group has the method's name."""
MARKS = "_lreid_owners"
"""A module's attribute, so that copies and later trainers know the owners too."""


class Place(NamedTuple):
    owner: str
    share: float = 1.0


def owners(model: nn.Module, newcomer: str | None = None) -> dict[nn.Parameter, str]:
    """What is new since the last call is the `newcomer`'s, or else its parent module's owner's."""

    def visit(module: nn.Module, inherited: str) -> Iterator[tuple[nn.Parameter, str]]:
        marks = module.__dict__.setdefault(MARKS, {"": newcomer or inherited})
        for name, parameter in module.named_parameters(recurse=False):
            yield parameter, marks.setdefault(name, newcomer or marks[""])
        for child in module.children():
            yield from visit(child, marks[""])

    return dict(visit(model, NETWORK))


def held_modules(
    model: ReIDModel, methods: Sequence[StrategyPlugin], device: torch.device
) -> dict[str, nn.Module]:
    """The network and what each method owns, by the owner's name, moved to the device."""
    held: dict[str, nn.Module] = {NETWORK: model}
    for method in methods:
        owned = nn.Module()
        for name, value in state_attributes(method).items():
            if isinstance(value, nn.Module | nn.Parameter):
                setattr(owned, name, value)
        held[method.name] = owned.to(device)
    return held


class Ownership:
    """Made before the methods are set up, so that what they add is not frozen or slowed."""

    def __init__(self, model: ReIDModel, settings: TrainSettings) -> None:
        self.model, self.settings = model, settings
        self._from_top: dict[nn.Parameter, int] = {}
        owner_of = owners(model)
        if settings.blocks is None and settings.layer_decay == 1:
            return
        backbone = Backbone.of(model.backbone)
        count = len(backbone.blocks())
        if not count or count < (settings.blocks or 0):
            raise UserError(
                f"This backbone has {count} blocks, too few for train.blocks={settings.blocks} "
                f"and train.layer_decay={settings.layer_decay}. Set them to none and 1."
            )
        for parameter, depth in backbone.depths().items():
            if owner_of[parameter] == NETWORK:
                self._from_top[parameter] = count - depth
                if settings.blocks is not None and count - depth >= settings.blocks:
                    parameter.requires_grad_(False)

    def places(
        self, parameters: Mapping[str, nn.Parameter], methods: Sequence[StrategyPlugin]
    ) -> dict[nn.Parameter, Place]:
        """`parameters` are named after the network or the method that holds them."""
        with_network = {
            f"{m.name}.{attribute}" for m in methods for attribute in m.trained_with_network
        }
        present = {m.name for m in methods}
        owner_of = owners(self.model)
        places = {}
        for name, parameter in parameters.items():
            holder, module, *_ = name.split(".")
            owner = owner_of.get(parameter, holder)
            if owner in present and f"{holder}.{module}" not in with_network:
                places[parameter] = Place(owner)
                continue
            share = self.settings.layer_decay ** self._from_top.get(parameter, 0)
            factor = self.settings.bias_factor if name.endswith(".bias") else 1
            places[parameter] = Place(NETWORK, share * factor)
        return places


def check_has_parameters(method: StrategyPlugin, model: ReIDModel) -> None:
    """After `setup`, for a method that `train.groups` names."""
    held = [
        k for k, v in state_attributes(method).items() if isinstance(v, nn.Module | nn.Parameter)
    ]
    may_add_later = any(
        getattr(type(method), name) is not getattr(StrategyPlugin, name)
        for name in CALLBACKS
        if name.startswith("before_train")
    )
    added = method.name in owners(model).values()
    if not (added or may_add_later or set(held) - set(method.trained_with_network)):
        raise UserError(
            f"train.groups.{method.name} would do nothing: {method.name} has no parameters of its "
            "own. The network's rate is train.lr."
        )
