"""Distribution rehearsing via adaptive style kernels."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from lreid_plugins import (
    ModelOutput,
    PooledFeature,
    ReIDModel,
    ReIDStrategy,
    StrategyPlugin,
    TrainStep,
    fuse,
    option,
)
from lreid_plugins.losses import affinity, divergence, triplet
from lreid_plugins.strategies.dask.restyling import Restyling
from lreid_plugins.strategies.sft import SFTTriplet


@dataclass(eq=False)
class DASK(Restyling):
    """Also train on the new images restyled as the previous domain, then fuse."""

    name = "dask"
    paper = (
        "Xu et al., DASK: Distribution Rehearsing via Adaptive Style Kernel Learning for "
        "Exemplar-Free Lifelong Person Re-Identification, AAAI 2025"
    )
    loss_names = ("triplet", "relation", "restyled-identity")
    replaces = ("test-feature",)

    restyled_weight: float = option(4.5, "of all losses on restyled images", published=True, ge=0)
    weight: float = option(1.0, "of the relation loss", published=True, ge=0)
    triplet_weight: float = option(1.0, "of the soft triplet loss", published=True, ge=0)
    temperature: float = option(0.1, "of a batch's affinities", published=True, gt=0)
    share: float = option(0.5, "of the new weights in the fusion", published=True, ge=0, le=1)
    style_encoder: Literal["small", "mobilenet"] = option(
        "small", "three convolutions, or the published MobileNetV3-Small", published=False
    )
    style_weights: str | None = option(
        None, "a file of the encoder's starting weights, in torchvision's names", published=False
    )
    style_iterations: int | None = option(
        None, "for each domain; none: five times the domain's own", published=False, ge=1
    )
    style_lr: float = option(2e-4, "of the style network's Adam", published=True, gt=0)

    def setup(self, model: ReIDModel) -> None:
        self._set_up_style()

    def first_domain_methods(self) -> list[StrategyPlugin]:
        return [SFTTriplet(self.triplet_weight, None)]

    def embedder(self, model: ReIDModel) -> nn.Module:
        return PooledFeature(model)

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self._new_style_network()  # Bad weights fail now, and not after the domain's training.

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        losses = self._metric_losses(step.output, step.teacher, step.labels)
        if not self.has_style:
            return losses
        domain = self.current_domain
        restyled = self._restyled(step)
        output = step.forward(restyled)
        more = self._metric_losses(output, step.forward_teacher(restyled), step.labels)
        more["restyled-identity"] = domain.identity_loss(output.logits, step.labels)
        return {name: losses.get(name, 0) + self.restyled_weight * more[name] for name in more}

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        domain = self.current_domain
        if domain.previous_model is not None:
            fuse(domain.model, domain.previous_model.state_dict(), self.share)
        self._learn_style(strategy.train_mb_size, strategy.device)

    def _metric_losses(
        self, output: ModelOutput, teacher: ModelOutput | None, labels: Tensor
    ) -> dict[str, Tensor]:
        losses = {"triplet": self.triplet_weight * triplet(output.pooled, labels, margin=None)}
        if teacher is not None:
            old, new = (affinity(side.pooled, self.temperature) for side in (teacher, output))
            losses["relation"] = self.weight * divergence(old, new)
        return losses
