"""Parts that were tried in the search for a better method. None is built in."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from lreid_plugins import StrategyPlugin, hookimpl, option


@dataclass(eq=False)
class Pairs(StrategyPlugin):
    """From the second step, contrast each image with all others of its batch.

    A new classifier learns little from two images of a person, and this loss needs none.
    """

    name = "pairs"
    idle_on_first_domain = True

    weight: float = option(1.0, "of the contrastive loss", ge=0)
    temperature: float = option(0.1, "of the cosine similarities", gt=0)

    def losses(self, step):
        if self.idle_on_first_domain and self.current_domain.index == 0:
            return {}
        unit = F.normalize(step.output.pooled)
        other = ~torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        chances = (unit @ unit.T / self.temperature).masked_fill(~other, -torch.inf).log_softmax(1)
        same = (step.labels[:, None] == step.labels) & other
        return {"pairs": -self.weight * chances[same].mean()}


@dataclass(eq=False)
class PairsThroughout(Pairs):
    """The same on the first domain too."""

    name = "pairs-throughout"
    idle_on_first_domain = False


@dataclass(eq=False)
class Light(StrategyPlugin):
    """From the second step, vary each image's exposure, contrast and white balance."""

    name = "light"
    idle_on_first_domain = True

    strength: float = option(0.2, "spread of the log of exposure and of gamma", ge=0)

    def augment(self, images, standard):
        if self.idle_on_first_domain and self.current_domain.index == 0:
            return standard(images)

        def factor(channels, spread):
            return (spread * torch.randn(len(images), channels, 1, 1, device=images.device)).exp()

        lit = (images / 255) ** factor(1, self.strength)
        lit = lit * factor(1, self.strength) * factor(3, self.strength / 4)
        return standard((255 * lit).round().clamp(0, 255).to(torch.uint8))


@dataclass(eq=False)
class LightThroughout(Light):
    """The same on the first domain too."""

    name = "light-throughout"
    idle_on_first_domain = False


@hookimpl
def lreid_strategies():
    return [Pairs, PairsThroughout, Light, LightThroughout]
