"""What a step's checkpoint says of its test feature, so that it opens as it was scored."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lreid_plugins.models.description import Description, describe_feature
from lreid_plugins.store.checkpoint import snapshot, tensors_in

KEY = "feature"


class SavedFeature(NamedTuple):
    description: Description | None = None
    """None where only a third party's code can build it, from the checkpoint's other entries."""
    tensors: dict[str, Tensor] | None = None
    """The described feature's state dict."""
    probe: Tensor | None = None


def saved_feature(feature: nn.Module, state: dict[str, Any]) -> SavedFeature:
    """Its tensors are those of `state` wherever it has equal ones, so the file holds each once."""
    description = describe_feature(feature)
    if description is None:
        return SavedFeature()
    stored = defaultdict(list)
    for tensor in tensors_in([state["model"], state["plugins"]]):
        stored[tensor.shape, tensor.stride(), tensor.dtype].append(tensor)
    tensors = snapshot(feature.state_dict(), "the test feature")
    for name, tensor in tensors.items():
        candidates = stored[tensor.shape, tensor.stride(), tensor.dtype]
        tensors[name] = next((same for same in candidates if torch.equal(same, tensor)), tensor)
    return SavedFeature(description, tensors)
