"""Bidirectional continual compatible representation."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import ReIDModel, ReIDStrategy, StrategyPlugin, TrainStep, option
from lreid_plugins.losses import distillation, divergence
from lreid_plugins.strategies.bi_c2r.transfer import Blend, Transfer
from lreid_plugins.strategies.lstkc import LSTKC


def stranger_relation(source: Tensor, moved: Tensor, labels: Tensor) -> Tensor:
    """Each image should rank other people as it did before it was moved."""
    same = labels[:, None] == labels
    return divergence(
        *((x @ x.T).masked_fill(same, -torch.inf).softmax(1) for x in (source, moved))
    )


def rescaled(unit: Tensor, like: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(like.detach(), 1, correction=0, keepdim=True)
    return unit * deviation + mean


@dataclass(eq=False)
class BiC2R(LSTKC):
    """LSTKC with a learned map each way, so that stored galleries need no indexing again."""

    name = "bi-c2r"
    revision = 2
    paper = (
        "Bi-C2R: Bidirectional Continual Compatible Representation for Re-indexing "
        "Free Lifelong Person Re-identification, TPAMI 2026"
    )
    loss_names = (*LSTKC.loss_names, "alignment", "strangers", "logit", "direction")  # type: ignore[assignment]
    trained_with_network = ("onward", "back")

    alignment: float = option(100.0, "weight of the maps' squared error", published=True, ge=0)
    strangers: float = option(1.0, "weight of their relation loss", published=True, ge=0)
    logit: float = option(0.007, "weight of their distillation", published=True, ge=0)
    direction: float = option(0.0005, "weight of their direction loss", published=True, ge=0)

    def setup(self, model: ReIDModel) -> None:
        self.onward, self.back = Transfer(model.width), Transfer(model.width)
        self.share = 1.0

    def first_domain_methods(self) -> list[StrategyPlugin]:
        return [LSTKC(self.weight, self.triplet_weight, self.temperature, self.fusion_temperature)]

    def upgrade_map(self) -> nn.Module:
        return Blend(self.onward, self.share)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        losses, domain, teacher = super().losses(step), self.current_domain, step.teacher
        if teacher is None or domain.previous_model is None:
            return losses
        old, new = F.normalize(teacher.pooled), F.normalize(step.output.pooled)
        onward, back = self.onward(old), self.back(new)
        _, old_logits = domain.previous_model.heads(rescaled(onward, teacher.pooled))
        _, new_logits = domain.model.heads(rescaled(back, step.output.pooled), "batch")
        logit = distillation(old_logits, teacher.logits) + distillation(
            new_logits, step.output.logits
        )
        strangers = stranger_relation(old, onward, step.labels)
        strangers = strangers + stranger_relation(new, back, step.labels)
        cosines = F.cosine_similarity(new - old, onward - old) + F.cosine_similarity(
            old - new, old - back
        )
        return losses | {
            "alignment": self.alignment * (F.mse_loss(onward, new) + F.mse_loss(back, old)),
            "strangers": self.strangers * strangers,
            "logit": self.logit * logit,
            "direction": self.direction * (2 - cosines.mean()),
        }

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self.share = self._fuse()
