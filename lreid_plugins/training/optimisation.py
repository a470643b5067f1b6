"""The optimiser: which parameters it holds, and its state by their names."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn import Parameter
from torch.optim import Optimizer

from lreid_plugins._utils import UserError
from lreid_plugins.config.settings import TrainSettings
from lreid_plugins.training.ownership import NETWORK, Place


def build_optimizer(settings: TrainSettings, device: torch.device) -> Optimizer:
    """An optimiser that is still empty: `regroup` fills it."""
    groups = [{"params": [], "name": NETWORK, "share": 1.0}]
    shared: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.optimizer == "sgd":
        # Fused SGD cannot take parameters that join later, as new heads do. With `fused` left
        # unset, torch takes its foreach path on a GPU.
        return torch.optim.SGD(groups, momentum=0.9, **shared)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, fused=device.type in ("cpu", "cuda") or None, **shared)


def regroup(
    optimizer: Optimizer, places: Mapping[Parameter, Place], settings: TrainSettings
) -> None:
    """Hold exactly these parameters, in a group for each place."""
    members: dict[Place, list[Parameter]] = {Place(NETWORK): []}
    for parameter, place in places.items():
        members.setdefault(place, []).append(parameter)
    optimizer.param_groups.clear()
    for place, parameters in members.items():
        group = {"params": parameters, "name": place.owner, "share": place.share}
        stated = settings.groups.get(place.owner)
        if stated and stated.weight_decay is not None:
            group["weight_decay"] = stated.weight_decay
        optimizer.add_param_group(group)
    for gone in optimizer.state.keys() - places.keys():
        del optimizer.state[gone]


def admit(optimizer: Optimizer, parameters: Iterable[Parameter]) -> None:
    """Add to a user's optimiser. A new group would be unknown to their scheduler."""
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    optimizer.param_groups[0]["params"] += [p for p in parameters if p not in held]


def set_rate(group: dict[str, Any], rate: float, momentum: float) -> None:
    group["lr"] = rate
    if "betas" in group:
        group["betas"] = (momentum, group["betas"][1])
    else:
        group["momentum"] = momentum


def optimizer_state(optimizer: Optimizer, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    return {
        "state": {
            name: optimizer.state[p] for name, p in parameters.items() if p in optimizer.state
        },
        "rates": [group["lr"] for group in optimizer.param_groups],
    }


def load_optimizer_state(
    optimizer: Optimizer, parameters: Mapping[str, Parameter], saved: dict[str, Any]
) -> None:
    held = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    place = {parameter: index for index, parameter in enumerate(held)}
    for name in saved["state"]:
        if parameters.get(name) not in place:
            raise UserError(
                f"The checkpoint's optimiser trains {name}, and this one does not. "
                "Build the trainer as it was built when it was saved."
            )
    state = optimizer.state_dict()
    state["state"] = {place[parameters[name]]: value for name, value in saved["state"].items()}
    for group, rate in zip(state["param_groups"], saved["rates"], strict=False):
        group["lr"] = rate
    optimizer.load_state_dict(state)
