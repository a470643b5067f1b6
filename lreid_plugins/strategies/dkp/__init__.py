"""Distribution-aware knowledge prototyping. It needs no teacher pass."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import (
    ModelOutput,
    PooledFeature,
    ProjectedPool,
    ReIDModel,
    ReIDStrategy,
    StrategyPlugin,
    TrainStep,
    UserError,
    fuse,
    option,
)
from lreid_plugins.losses import affinity, divergence
from lreid_plugins.strategies.dkp.network import Spread, draw

PUBLISHED_KERNEL = 8


def sample_triplet(samples: Tensor, means: Tensor, labels: Tensor) -> Tensor:
    """Soft and batch-hard, with the samples as anchors and the means as candidates."""
    distances = torch.cdist(samples, means)
    same = labels.repeat(len(samples) // len(labels))[:, None] == labels
    positive = distances.masked_fill(~same, 0).amax(1)
    return F.softplus(positive - distances.masked_fill(same, torch.inf).amin(1)).mean()


def prototype_loss(means: Tensor, points: Tensor, temperature: float) -> Tensor:
    """The batch should relate as its likenesses to the previous domain's people do."""
    likeness = (F.normalize(means) @ F.normalize(points).T / temperature).softmax(1)
    return divergence(affinity(likeness, temperature), affinity(means, temperature))


def prototypes(means: Tensor, spreads: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation of each person's mixture of their images' Gaussians."""
    centres, variances = [], []
    for of_person in labels.unique()[:, None] == labels:
        centres.append(means[of_person].mean(0))
        variances.append(
            spreads[of_person].square().mean(0) + means[of_person].var(0, correction=0)
        )
    return torch.stack(centres), torch.stack(variances).sqrt()


class _Distribution(nn.Module):
    def __init__(self, model: ReIDModel, spread: Spread) -> None:
        super().__init__()
        self.model, self.spread = model, spread

    def forward(self, images: Tensor) -> Tensor:
        output = self.model.outputs(images)
        return torch.stack([output.pooled, self.spread(output.feature_map)], 1)


@dataclass(eq=False)
class DKP(StrategyPlugin):
    """Model each image as a Gaussian, and keep one for each of the previous domain's people."""

    name = "dkp"
    paper = (
        "Xu et al., Distribution-aware Knowledge Prototyping for Non-exemplar Lifelong Person "
        "Re-identification, CVPR 2024"
    )
    loss_names = ("identity", "triplet", "prototype")
    replaces = ("identity-loss", "network", "test-feature")

    weight: float = option(0.1, "of the prototype loss", published=True, ge=0)
    triplet_weight: float = option(1.5, "of the soft triplet loss", published=True, ge=0)
    samples: int = option(6, "drawn for each image", published=True, ge=1, le=256)
    temperature: float = option(0.1, "of the prototype loss", published=True, gt=0)
    share: float = option(0.5, "of the new weights in the fusion", published=True, ge=0, le=1)
    cut: bool = option(True, "leave out the fourth stage of a ResNet", published=True)
    kernel: int | None = option(
        None, "of the spread's convolution; none: 8, or what fits the map", published=True, ge=1
    )

    def setup(self, model: ReIDModel) -> None:
        ProjectedPool.install(model, self.cut)
        channels, *sides = model.feature_map_shape()
        kernel = self.kernel or min(PUBLISHED_KERNEL, *sides)
        if kernel > min(sides):
            raise UserError(
                f"DKP's kernel of {kernel} is larger than the feature map. "
                f"Set {self.name}.kernel={min(sides)}, or a larger data.image_size."
            )
        self.spread = Spread(channels, model.width, kernel)
        self.previous_spread: dict[str, Tensor] = {}
        self.prototypes: tuple[Tensor, Tensor] | None = None

    def embedder(self, model: ReIDModel) -> nn.Module:
        return PooledFeature(model)

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        if self.current_domain.previous_model is not None:
            self.previous_spread = deepcopy(dict(self.spread.state_dict()))

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        losses, _ = self._view_losses(step.output, step.labels)
        return losses | self._prototype_loss(step.output.pooled)

    def _view_losses(self, output: ModelOutput, labels: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """And the samples that were drawn for them."""
        domain, means = self.current_domain, output.pooled
        samples = draw(means, self.spread(output.feature_map), self.samples)
        _, logits = domain.model.heads(torch.cat([means, samples]))
        return {
            "identity": domain.identity_loss(logits, labels.repeat(1 + self.samples)),
            "triplet": self.triplet_weight * sample_triplet(samples, means, labels),
        }, samples

    def _prototype_loss(self, means: Tensor) -> dict[str, Tensor]:
        if self.prototypes is None:
            return {}
        points = draw(*self.prototypes, 1)
        return {"prototype": self.weight * prototype_loss(means, points, self.temperature)}

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        domain = self.current_domain
        if domain.previous_model is not None:
            fuse(domain.model, domain.previous_model.state_dict(), self.share)
            fuse(self.spread, self.previous_spread, self.share)
            self.previous_spread = {}
        means, spreads = domain.features(_Distribution(domain.model, self.spread)).unbind(1)
        self.prototypes = prototypes(means, spreads, domain.labels)
