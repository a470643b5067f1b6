"""A test feature as plain data, from which it is built again without any method's code.

Each of `PARTS` says by `arguments()` how it was made, and drops by `trim()` what it never runs.
"""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from lreid_plugins._utils.randomness import keyed
from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.models.network import Embedding, ReIDModel
from lreid_plugins.models.parts import (
    Metric,
    PooledFeature,
    ProjectedPool,
    TwoMetrics,
    TwoNetworks,
    TwoParts,
)
from lreid_plugins.models.prompts import BlockPrompts

Description = dict[str, Any]
PARTS: dict[str, type[nn.Module]] = {
    "embedding": Embedding,
    "pooled": PooledFeature,
    "stripes": StageDescriptor,
    "two-networks": TwoNetworks,
    "two-parts": TwoParts,
    "metric": Metric,
    "two-metrics": TwoMetrics,
    "identity": nn.Identity,
}
"""Users' files hold these names, and those of the parts' arguments."""
NAMES = {part: name for name, part in PARTS.items()}


class _ForeignError(Exception):
    """A module that only its author's code can build."""


def describe_feature(feature: nn.Module) -> Description | None:
    """None if it has a part that is not one of ours."""
    buffers = {buffer: name for name, buffer in feature.named_buffers()}

    def described(value: Any) -> Any:
        if isinstance(value, Tensor):
            return {"tensor": buffers[value]}
        if isinstance(value, dict):
            return {"items": [[key, described(item)] for key, item in value.items()]}
        if not isinstance(value, nn.Module):
            return value
        if type(value) is ReIDModel:
            return _describe_network(value)
        if type(value) not in NAMES or value._forward_hooks or value._forward_pre_hooks:
            raise _ForeignError
        arguments: dict[str, Any] = getattr(value, "arguments", dict)()
        return {"part": NAMES[type(value)], **{k: described(v) for k, v in arguments.items()}}

    try:
        return described(feature)
    except _ForeignError:
        return None


def _describe_network(model: ReIDModel) -> Description:
    """What was added to the network that the settings build."""
    description: Description = {"part": "network"}
    if type(model.pool) is ProjectedPool:
        description["projected_pool"] = {"cut": model.pool.cut}
    elif model.pool is not None:
        raise _ForeignError
    prompts = [module for module in model.modules() if isinstance(module, BlockPrompts)]
    if prompts:
        description["prompts"] = prompts[0].shape
    return description


def build_feature(
    description: Description,
    tensors: Mapping[str, Tensor],
    blank_network: Callable[[], ReIDModel],
    trimmed: bool = False,
) -> nn.Module:
    """`tensors` is the feature's state dict, from before `trim` or, if `trimmed`, from after it."""

    def built(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return tensors[value["tensor"]].clone()
        if "items" in value:
            return {key: built(item) for key, item in value["items"]}
        if value["part"] == "network":
            return _build_network(value, blank_network())
        return PARTS[value["part"]](**{k: built(v) for k, v in value.items() if k != "part"})

    with keyed("blank"):
        feature = built(description)
        if trimmed:
            trim(feature)
        feature.load_state_dict(tensors)
    return feature


def _build_network(description: Description, model: ReIDModel) -> ReIDModel:
    if "projected_pool" in description:
        ProjectedPool.install(model, **description["projected_pool"])
    if "prompts" in description:
        BlockPrompts.install(model, **description["prompts"])
    return model


def trim(feature: nn.Module) -> None:
    """Drop the classifiers, and the stages and necks that the feature does not read."""
    for module in list(feature.modules()):
        if type(module) in NAMES:
            getattr(module, "trim", lambda: None)()
