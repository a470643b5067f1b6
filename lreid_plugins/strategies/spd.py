"""Similarity-preserving distillation."""

from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from lreid_plugins import StrategyPlugin, TrainStep, option


def similarity_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean squared difference of the two batches' row-normalised Gram matrices."""

    def gram(activations: Tensor) -> Tensor:
        flat = activations.flatten(1)
        return F.normalize(flat @ flat.T, dim=1)

    return F.mse_loss(gram(student), gram(teacher))


@dataclass(eq=False)
class SPD(StrategyPlugin):
    """Keep the similarities between a batch's images as the previous model saw them."""

    name = "spd"
    paper = "Tung and Mori, Similarity-Preserving Knowledge Distillation, ICCV 2019"
    loss_names = ("similarity",)
    teacher_mode = "batch"
    idle_on_first_domain = True

    weight: float = option(3000.0, "γ, as used for image classification", published=False, ge=0)
    layer: Literal["feature_map", "pooled"] = option("feature_map", "compared", published=False)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        if step.teacher is None:
            return {}
        loss = similarity_loss(getattr(step.output, self.layer), getattr(step.teacher, self.layer))
        return {"similarity": self.weight * loss}
