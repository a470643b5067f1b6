"""Long short-term knowledge consolidation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import (
    PooledFeature,
    ReIDModel,
    ReIDStrategy,
    StrategyPlugin,
    TrainStep,
    fuse,
    option,
)
from lreid_plugins.losses import affinity, divergence, triplet
from lreid_plugins.strategies.parts import affinity_blocks


class Verdict(NamedTuple):
    """An affinity matrix, and what the labels say of it."""

    values: Tensor
    right: Tensor
    """A same-person entry above all of its row's other-person ones, or the other way round."""
    bounds: Tensor
    """For each entry, the value at which it would turn right."""


def judge(values: Tensor, same: Tensor) -> Verdict:
    itself = torch.eye(len(same), dtype=torch.bool, device=same.device)
    highest_other = values.masked_fill(same, 0).amax(1, keepdim=True)
    lowest_same = values.masked_fill(~same | itself, 1).amin(1, keepdim=True)
    right = torch.where(same, values > highest_other, values <= lowest_same) | itself
    return Verdict(values, right, torch.where(same, highest_other, lowest_same))


def rectified(first: Verdict, second: Verdict, same: Tensor, blend: bool = False) -> Tensor:
    """Each entry from a matrix that has it right, or else the stricter of their bounds.

    Where both have it right, it is the first's or, with `blend`, their mean.
    """
    stricter = torch.where(
        same, first.bounds.maximum(second.bounds), first.bounds.minimum(second.bounds)
    )
    target = torch.where(first.right, first.values, second.values.where(second.right, stricter))
    if blend:
        target = torch.where(first.right & second.right, (first.values + second.values) / 2, target)
    return target / target.sum(1, keepdim=True)


def agreement(new: Tensor, old: Tensor, temperature: float) -> float:
    """1 less the mean L1 distance between the rows of two sets of features' affinities."""
    blocks = zip(affinity_blocks(new, temperature), affinity_blocks(old, temperature), strict=True)
    return max(0.0, 1 - sum((left - right).abs().sum().item() for left, right in blocks) / len(new))


@dataclass(eq=False)
class LSTKC(StrategyPlugin):
    """Distil the relations that the previous model gets right, then fuse by how little changed."""

    name = "lstkc"
    paper = (
        "Xu et al., LSTKC: Long Short-Term Knowledge Consolidation for Lifelong Person "
        "Re-identification, AAAI 2024"
    )
    loss_names = ("triplet", "relation")
    replaces = ("test-feature",)

    weight: float = option(1.0, "of the rectified relation loss", published=True, ge=0)
    triplet_weight: float = option(1.0, "of the soft triplet loss", published=True, ge=0)
    temperature: float = option(0.1, "of a batch's affinities", published=True, gt=0)
    fusion_temperature: float = option(0.01, "of the training set's", published=True, gt=0)

    def embedder(self, model: ReIDModel) -> nn.Module:
        return PooledFeature(model, unit=True)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        unit = F.normalize(step.output.pooled)
        losses = {"triplet": self.triplet_weight * triplet(unit, step.labels, margin=None)}
        if step.teacher is not None:
            same = step.labels[:, None] == step.labels
            new, old = (affinity(f, self.temperature) for f in (unit, step.teacher.pooled))
            target = rectified(judge(old, same), judge(new, same), same)
            losses["relation"] = self.weight * divergence(target, new)
        return losses

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self._fuse()

    def _fuse(self) -> float:
        """Returns the new weights' share."""
        domain = self.current_domain
        if domain.previous_model is None:
            return 1.0
        models = domain.model, domain.previous_model
        new, old = (domain.features(PooledFeature(model)) for model in models)
        share = agreement(new, old, self.fusion_temperature)
        fuse(domain.model, domain.previous_model.state_dict(), share)
        return share
