"""Leaving out of an export what a third party's test feature does not read."""

from collections.abc import Callable
from copy import copy
from typing import Any

import torch
from torch import Tensor

from lreid_plugins.models.encoder import Encoder
from lreid_plugins.store.checkpoint import map_tensors, size_in_bytes

State = dict[str, Any]


def without_unread(state: State, build: Callable[[State], Encoder]) -> State:
    """A checkpoint in which each unread part keeps only its tensors' shapes.

    The method's code is going to load every entry, so none can be missing. A part is unread if it
    is no module of the feature, and the features stay the same when all its values are NaN.
    """
    whole = build(state)
    expected = whole.probe()

    def is_the_same(candidate: State, weights: str | None) -> bool:
        try:
            encoder = build(candidate)
            return torch.equal(encoder.probe(), expected) and weights in (None, encoder.weights)
        except Exception:  # Whatever the method's code makes of NaN, it has read it.
            return False

    candidate = state | {"model": _blanked(state["model"])}
    if is_the_same(candidate, whole.weights):
        state = candidate
    for method, entries in list(state["plugins"].items()):
        for name in [name for name in entries if size_in_bytes(entries[name])]:
            pruned = state["plugins"][method] | {name: _blanked(entries[name])}
            candidate = state | {"plugins": state["plugins"] | {method: pruned}}
            if is_the_same(candidate, whole.weights):
                state = candidate
    # Classifiers are part of every network, and each of their rows describes a person.
    candidate = _without_classifiers(state)
    return candidate if is_the_same(candidate, None) else state


def _blanked(value: Any) -> Any:
    def blank(tensor: Tensor) -> Tensor:
        filler = torch.nan if tensor.is_floating_point() else 0
        return tensor.new_full((), filler).expand(tensor.shape)  # A file holds it as one value.

    return map_tensors(value, blank, "state")


def _without_classifiers(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    pruned = copy(value)
    for key, item in value.items():
        is_classifier = str(key).endswith(".classifier.weight") and "heads.blocks." in key
        pruned[key] = _blanked(item) if is_classifier else _without_classifiers(item)
    return pruned
