"""DKP++: DKP, also on images restyled as the previous domain."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from lreid_plugins import ReIDModel, ReIDStrategy, TrainStep, option
from lreid_plugins.losses import affinity, divergence
from lreid_plugins.strategies.dask.restyling import Restyling
from lreid_plugins.strategies.dkp import DKP, sample_triplet


@dataclass(eq=False)
class DKPPlus(DKP, Restyling):
    """Learn each image's Gaussian in two styles, and align the two."""

    name = "dkp-plus"
    revision = 2
    paper = (
        "Zhou et al., Distribution-Aware Knowledge Aligning and Prototyping for Non-Exemplar "
        "Lifelong Person Re-Identification, TPAMI 2025"
    )
    loss_names = (*DKP.loss_names, "cross-triplet", "relation")  # type: ignore[assignment]

    weight: float = option(1.5, "of the prototype loss", published=True, ge=0)
    cross_weight: float = option(0.75, "of the triplet loss across styles", published=True, ge=0)
    relation_weight: float = option(0.75, "of the relation loss", published=True, ge=0)
    style_encoder: Literal["small", "mobilenet"] = option(
        "small", "three convolutions, or the published MobileNetV3-Small", published=False
    )
    style_weights: str | None = option(None, "as dask.style_weights", published=False)
    style_iterations: int | None = option(None, "as dask.style_iterations", published=False, ge=1)
    style_lr: float = option(2e-4, "of the style network's Adam", published=True, gt=0)
    style_batch: int = option(128, "images, in training the style network", published=True, ge=2)

    def setup(self, model: ReIDModel) -> None:
        super().setup(model)
        self._set_up_style()

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        self._new_style_network()  # Bad weights fail now, and not after the domain's training.

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        losses, samples = self._view_losses(step.output, step.labels)
        losses |= self._prototype_loss(step.output.pooled)
        if not self.has_style:
            return losses
        restyled = self._restyled(step)
        output, teacher = step.forward(restyled), step.forward_teacher(restyled)
        assert teacher is not None
        more, restyled_samples = self._view_losses(output, step.labels)
        anchors = torch.cat([samples, restyled_samples, step.output.pooled])
        new, old = (affinity(side.pooled, self.temperature) for side in (output, teacher))
        return {name: loss + more.get(name, 0) for name, loss in losses.items()} | {
            "cross-triplet": self.cross_weight
            * sample_triplet(anchors, output.pooled, step.labels),
            "relation": self.relation_weight * divergence(new, old),
        }

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        super().after_training_exp(strategy, **kwargs)
        self._learn_style(self.style_batch, strategy.device)
