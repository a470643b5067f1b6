"""CLIP-ReID: learn a sentence for each person, then train the image tower towards the sentences.

It has no defence against forgetting, and is the baseline of the lifelong methods on CLIP.
"""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import (
    ModelOutput,
    Phase,
    PooledFeature,
    ReIDModel,
    ReIDStrategy,
    StrategyPlugin,
    TextTower,
    TrainStep,
    UserError,
    option,
)
from lreid_plugins.losses import triplet
from lreid_plugins.strategies.clip_reid.words import Schedule, WordLearning

SMOOTHING = 0.1
REPLAYED = -1


class Features(NamedTuple):
    """The class token at three places."""

    earlier: Tensor
    """Before the last block."""
    final: Tensor
    projected: Tensor

    @classmethod
    def of(cls, output: ModelOutput) -> "Features":
        earlier = output.block_tokens[-2]
        final, projected = output.pooled.tensor_split([earlier.shape[1]], 1)
        return cls(earlier, final, projected)


@dataclass(eq=False)
class ClipReID(StrategyPlugin):
    """On CLIP, learn words for each person, and then train the images towards their sentences."""

    name = "clip-reid"
    paper = (
        "Li et al., CLIP-ReID: Exploiting Vision-Language Model for Image Re-Identification "
        "without Concrete Text Labels, AAAI 2023"
    )
    loss_names = ("identity", "triplet", "text")
    replaces = ("identity-loss", "test-feature")
    check_settings = MappingProxyType({"model.backbone": "clip-mini", "model.pooling": "token"})

    words: int = option(4, "learned for each person", published=True, ge=1, le=64)
    words_length: float = option(
        2.0, "epochs of learning them, as a multiple of the domain's", published=True, gt=0
    )
    words_lr: float = option(3.5e-4, "their learning rate", published=True, gt=0)
    words_decay: float = option(1e-4, "their weight decay", published=True, ge=0)
    identity: float = option(0.25, "weight of the two identity losses", published=True, ge=0)
    margin: float = option(0.3, "of the three triplet losses", published=True, ge=0)

    def setup(self, model: ReIDModel) -> None:
        TextTower.check(model)
        if model.pooling != "token" or model.pool is not None:
            raise UserError(f"{self.name} works on the class token. Set model.pooling=token.")
        self.vectors: nn.Parameter | None = None
        self.texts: Tensor | None = None
        """Each person's sentence, once the words are learned."""

    def embedder(self, model: ReIDModel) -> nn.Module:
        return PooledFeature(model, unit=True)

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        model = self.current_domain.model
        design, people = TextTower.check(model).design, model.heads.classifiers[-1].out_features
        start = 0.02 * torch.randn(people, self.words, design.text["width"])
        self.vectors = nn.Parameter(start.to(strategy.device))
        self.texts = torch.zeros(people, design.shared_width, device=strategy.device)

    def training_phases(self) -> list[Phase]:
        assert self.vectors is not None and self.texts is not None
        schedule = Schedule(self.words_length, self.words_lr, self.words_decay, warmup=5 / 120)
        return [WordLearning(self.current_domain, self.vectors, self.texts).phase(schedule)]

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        features = Features.of(step.output)
        return {
            "identity": self.identity * self._identity_losses(step, features.final.shape[1]),
            "triplet": torch.stack([triplet(f, step.labels, self.margin) for f in features]).sum(),
            "text": self._text_loss(features.projected, step.labels),
        }

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self.vectors = self.texts = None

    def _identity_losses(self, step: TrainStep, border: int) -> Tensor:
        """One neck and one classifier over both features are two of each, side by side."""
        domain, normed = self.current_domain, step.output.embedding
        rows = torch.cat([head.weight for head in domain.model.heads.classifiers])
        of_final = domain.identity_loss(normed[:, :border] @ rows[:, :border].T, step.labels)
        of_projected = domain.identity_loss(normed[:, border:] @ rows[:, border:].T, step.labels)
        return of_final + of_projected

    def _text_loss(self, projected: Tensor, labels: Tensor) -> Tensor:
        """A replayed person of an earlier domain has no sentence, and is left out."""
        assert self.texts is not None
        first = self.current_domain.model.num_identities - len(self.texts)
        people = (labels - first).clamp(min=REPLAYED)
        each = F.cross_entropy(
            projected @ self.texts.T,
            people,
            ignore_index=REPLAYED,
            label_smoothing=SMOOTHING,
            reduction="none",
        )
        return each.sum() / (people != REPLAYED).sum().clamp(min=1)
