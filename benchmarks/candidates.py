"""Parts that were tried in the search for a better method. None is built in."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins import StrategyPlugin, TrainStep, hookimpl, option


@dataclass(eq=False)
class Pairs(StrategyPlugin):
    """The supervised contrastive loss (Khosla et al., NeurIPS 2020) on the pooled feature.

    A new classifier learns little from two images of a person, and this loss needs none.
    """

    name = "pairs"

    weight: float = option(1.0, "of the contrastive loss", ge=0)
    temperature: float = option(0.1, "of the cosine similarities", gt=0)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        unit = F.normalize(step.output.pooled)
        other = ~torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        chances = (unit @ unit.T / self.temperature).masked_fill(~other, -torch.inf).log_softmax(1)
        same = (step.labels[:, None] == step.labels) & other
        return {"pairs": -self.weight * chances[same].mean()}


@dataclass(eq=False)
class Light(StrategyPlugin):
    """Vary each image's exposure, contrast and white balance."""

    name = "light"

    strength: float = option(0.2, "spread of the log of exposure and of gamma", ge=0)

    def augment(self, images: Tensor, standard: Callable[[Tensor], Tensor]) -> Tensor:
        def factor(channels: int, spread: float) -> Tensor:
            return (spread * torch.randn(len(images), channels, 1, 1, device=images.device)).exp()

        lit = (images / 255) ** factor(1, self.strength)
        lit = lit * factor(1, self.strength) * factor(3, self.strength / 4)
        return standard((255 * lit).round().clamp(0, 255).to(torch.uint8))


@hookimpl
def lreid_strategies() -> list[type[StrategyPlugin]]:
    return [Pairs, Light]
