"""The optimiser: which parameters it holds, and its state by their names."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch.nn import Parameter
from torch.optim import Optimizer

from lreid_plugins._utils import UserError
from lreid_plugins.config.settings import TrainSettings

NETWORK = "model"
"""The name of the network's parameter group. Each method's group has the method's name."""


def build_optimizer(settings: TrainSettings, device: torch.device) -> Optimizer:
    """An optimiser that is still empty: `regroup` fills it."""
    groups = [{"params": [], "name": NETWORK}]
    shared: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.optimizer == "sgd":
        # Fused SGD cannot take parameters that join later, as new heads do. With `fused` left
        # unset, torch takes its foreach path on a GPU.
        return torch.optim.SGD(groups, momentum=0.9, **shared)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, fused=device.type in ("cpu", "cuda") or None, **shared)


def regroup(
    optimizer: Optimizer, parameters: Mapping[str, Parameter], with_network: Collection[str]
) -> None:
    """Hold exactly these parameters, grouped by their owner unless their module is named."""
    groups: dict[str, list[Parameter]] = {NETWORK: []}
    for name, parameter in parameters.items():
        owner, module, *_ = name.split(".")
        group = NETWORK if f"{owner}.{module}" in with_network else owner
        groups.setdefault(group, []).append(parameter)
    optimizer.param_groups.clear()
    for name, members in groups.items():
        optimizer.add_param_group({"params": members, "name": name})
    for gone in optimizer.state.keys() - set(parameters.values()):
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
