"""LSTKC++: two teachers, of the last step and of all before it."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins import (
    PooledFeature,
    ReIDModel,
    ReIDStrategy,
    StrategyPlugin,
    TrainStep,
    evaluate_retrieval,
    fuse,
    option,
)
from lreid_plugins.losses import affinity, divergence, triplet
from lreid_plugins.strategies.lstkc import judge, rectified
from lreid_plugins.strategies.parts import affinity_blocks, copy_of
from lreid_plugins.strategies.sft import SFTTriplet


def overlap(new: Tensor, old: Tensor, temperature: float) -> float:
    """The chance that two sets of features pick the same neighbour for an image."""
    blocks = (affinity_blocks(features, temperature, diagonal=False) for features in (new, old))
    return sum((left * right).sum().item() for left, right in zip(*blocks, strict=True)) / len(new)


def within_set_map(features: Tensor, labels: Tensor, cameras: Tensor) -> float:
    """Each image queries the others. If nobody is in two cameras, the camera rule is off."""
    for views in (cameras, torch.arange(len(labels), device=labels.device)):
        if len(torch.stack([labels, views], 1).unique(dim=0)) > len(labels.unique()):
            sides = features, features, labels, labels, views, views
            return evaluate_retrieval(*sides, distance="euclidean").mAP
    return 0.0


@dataclass(eq=False)
class LSTKCPlus(StrategyPlugin):
    """Distil from a short-term and a long-term teacher, and fuse with their best mix."""

    name = "lstkc-plus"
    paper = (
        "Xu et al., Long Short-Term Knowledge Decomposition and Consolidation for Lifelong Person "
        "Re-Identification, TPAMI 2025"
    )
    revision = 2
    loss_names = ("triplet", "relation")
    replaces = ("test-feature",)

    weight: float = option(1.0, "of the rectified relation loss", published=True, ge=0)
    triplet_weight: float = option(1.0, "of the soft triplet loss", published=True, ge=0)
    temperature: float = option(0.1, "of a batch's affinities", published=True, gt=0)
    fusion_temperature: float = option(1 / 400, "of the training set's", published=True, gt=0)
    mixes: int = option(11, "of the teachers, tried from 0 to 1", published=True, ge=2, le=101)

    def setup(self, model: ReIDModel) -> None:
        self.short, self.long = copy_of(model), copy_of(model)
        """The two sides of the last fusion: the newly trained model, and the old one."""
        self.fused = False
        self._freeze()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._freeze()

    def first_domain_methods(self) -> list[StrategyPlugin]:
        return [SFTTriplet(self.triplet_weight, None)]

    def embedder(self, model: ReIDModel) -> nn.Module:
        return PooledFeature(model)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        pooled, same = step.output.pooled, step.labels[:, None] == step.labels
        losses = {"triplet": self.triplet_weight * triplet(pooled, step.labels, margin=None)}
        if self.fused:
            short, long = (step.forward(step.images, model) for model in (self.short, self.long))
        elif step.teacher is not None:
            short = long = step.teacher
        else:
            return losses
        first, second = (judge(affinity(t.pooled, self.temperature), same) for t in (short, long))
        target = rectified(first, second, same, blend=True)
        relation = divergence(target, affinity(pooled, self.temperature))
        return losses | {"relation": self.weight * relation}

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        domain = self.current_domain
        if domain.previous_model is None:
            return
        old = self._best_mix() if self.fused else domain.previous_model
        new, before = (domain.features(PooledFeature(model)) for model in (domain.model, old))
        self.long.load_state_dict(old.state_dict())
        self.short.load_state_dict(domain.model.state_dict())
        self.fused = True
        self._freeze()
        fuse(domain.model, old.state_dict(), overlap(new, before, self.fusion_temperature))

    def _best_mix(self) -> ReIDModel:
        """By mAP within the current training set.

        As in the released code it has the long teacher's heads, which are the first domain's.
        So the fusion leaves every later head as it was trained.
        """
        domain = self.current_domain

        def mix(long_share: float) -> ReIDModel:
            model = deepcopy(self.long)
            fuse(model, self.short.state_dict(), long_share)
            return model

        def score(model: ReIDModel) -> float:
            features = domain.features(PooledFeature(model))
            return within_set_map(features, domain.labels, domain.cameras)

        return max((mix(place / (self.mixes - 1)) for place in range(self.mixes)), key=score)

    def _freeze(self) -> None:
        """After each loading too, which makes heads anew."""
        for teacher in (self.short, self.long):
            teacher.requires_grad_(False).eval()
