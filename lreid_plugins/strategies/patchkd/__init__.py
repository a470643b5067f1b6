"""Patch-based knowledge distillation."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lreid_plugins import ReIDModel, ReIDStrategy, StrategyPlugin, TrainStep, UserError, option
from lreid_plugins.losses import distillation, triplet
from lreid_plugins.strategies.patchkd.patches import (
    PatchSampler,
    confidence_loss,
    diversity_loss,
    patches_at,
    relation_loss,
)
from lreid_plugins.strategies.sft import SFTTriplet


@dataclass(eq=False)
class PatchKD(StrategyPlugin):
    """Distil on the patches of each image that the previous model is surest of."""

    name = "patchkd"
    paper = (
        "Sun and Mu, Patch-based Knowledge Distillation for Lifelong Person Re-Identification, "
        "ACM MM 2022"
    )
    revision = 2
    loss_names = (
        "triplet",
        "distillation",
        "patch-distillation",
        "patch-relation",
        "confidence",
        "diversity",
    )
    teacher_mode = "batch-necks"
    trained_with_network = ("patch_heads",)

    patches: int = option(3, "of each image", published=True, ge=2, le=64)
    distillation: float = option(1.0, "weight of the images' distillation", published=True, ge=0)
    patch_distillation: float = option(0.1, "weight of the patches'", published=True, ge=0)
    relation: float = option(100.0, "weight of the patch relation loss", published=True, ge=0)
    confidence: float = option(1.0, "weight of the confidence loss", published=True, ge=0)
    diversity: float = option(0.5, "weight of the diversity loss", published=True, ge=0)
    temperature: float = option(2.0, "of distillation and confidence", published=True, gt=0)
    triplet_weight: float = option(1.0, "of the triplet loss", published=True, ge=0)
    margin: float = option(0.3, "of its hinge", published=True, ge=0)

    def setup(self, model: ReIDModel) -> None:
        if model.feature_map_shape()[1:] == (1, 1):
            raise UserError(
                "patchkd chooses among the positions of a feature map, and this backbone gives "
                "only one. Use another model.backbone, or a larger data.image_size."
            )
        self.sampler = PatchSampler(model.width, self.patches)
        self.patch_heads = deepcopy(model.heads).train()

    def first_domain_methods(self) -> list[StrategyPlugin]:
        return [SFTTriplet(self.triplet_weight, self.margin)]

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        heads = self.patch_heads
        heads.grow(self.current_domain.model.num_identities - heads.num_identities)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        output, teacher, previous = step.output, step.teacher, self.current_domain.previous_model
        losses = {"triplet": self.triplet_weight * triplet(output.pooled, step.labels, self.margin)}
        if teacher is None or previous is None:
            return losses
        choice = self.sampler(output.feature_map)
        learned = patches_at(choice.detach(), output.feature_map)
        taught = patches_at(choice, teacher.feature_map)
        _, own_logits = self.patch_heads(learned.flatten(0, 1))
        _, taught_logits = previous.heads(taught.flatten(0, 1), "batch")
        chosen = patches_at(choice, output.feature_map)
        spread = self.patch_heads.embed(chosen.flatten(0, 1), "running").view_as(chosen)
        on_images = distillation(output.logits, teacher.logits, self.temperature)
        on_patches = distillation(own_logits, taught_logits.detach(), self.temperature)
        return losses | {
            "distillation": self.distillation * on_images,
            "patch-distillation": self.patch_distillation * on_patches,
            "patch-relation": self.relation * relation_loss(learned, taught),
            "confidence": self.confidence * confidence_loss(taught_logits, self.temperature),
            "diversity": self.diversity * diversity_loss(spread),
        }
