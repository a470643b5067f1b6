"""PAD: CLIP-ReID with a growing pool of visual prompts, and a teacher that follows slowly."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins import (
    Backbone,
    BlockPrompts,
    CurrentDomain,
    Phase,
    PhaseStep,
    ReIDModel,
    ReIDStrategy,
    TrainStep,
    option,
)
from lreid_plugins.strategies.clip_reid import ClipReID, Features
from lreid_plugins.strategies.clip_reid.words import Schedule, WordLearning
from lreid_plugins.strategies.parts import copy_of

COSINE_SCALE, WORDS_TEMPERATURE = 7.0, 0.07


def softened_divergence(target: Tensor, logits: Tensor, temperature: float) -> Tensor:
    """T² times KL(target ‖ logits) of the softmaxes at the temperature T, averaged over rows."""
    log_target, log_own = ((side / temperature).log_softmax(1) for side in (target, logits))
    return temperature**2 * F.kl_div(log_own, log_target, reduction="batchmean", log_target=True)


class AnchoredWords(WordLearning):
    """Also keeps the images' likeness to the sentences as it was when the stage began."""

    def __init__(self, domain: CurrentDomain, method: "PAD") -> None:
        assert method.vectors is not None and method.texts is not None
        super().__init__(domain, method.vectors, method.texts)
        self.method = method

    @cached_property
    def starting_texts(self) -> Tensor:
        assert self.method.starting_vectors is not None
        return self.everyones_texts(self.method.starting_vectors)

    def losses(self, step: PhaseStep) -> dict[str, Tensor]:
        present, place = (step.labels - self.first_label).unique(return_inverse=True)
        shuffled = torch.randperm(len(self.vectors)).to(present.device)
        others = shuffled[~torch.isin(shuffled, present)][: self.method.others]
        people = torch.cat([present, others])
        images, texts = self.images[step.indices], self.texts_of(people, step)
        before, now = (
            COSINE_SCALE * F.normalize(images) @ F.normalize(side).T
            for side in (self.starting_texts[people], texts)
        )
        return {
            "contrast": self.both_ways(images, texts.index_select(0, place), step.labels),
            "anchor": self.method.words_anchor
            * softened_divergence(before, now, WORDS_TEMPERATURE),
        }


@dataclass(eq=False)
class PAD(ClipReID):
    """On CLIP, give each domain its own visual prompts, and distil from a slowly moving teacher."""

    name = "pad"
    paper = (
        "Wen et al., Prompt-Anchored Vision–Text Distillation for Lifelong Person "
        "Re-identification, CVPR 2026"
    )
    loss_names = (*ClipReID.loss_names, "feature-distillation", "text-distillation")  # type: ignore[assignment]
    replaces = (*ClipReID.replaces, "network")  # type: ignore[assignment]

    words_length: float = option(
        0.48, "epochs of learning them, as a multiple of the domain's", published=True, gt=0
    )
    words_lr: float = option(5e-3, "their learning rate", published=True, gt=0)
    words_decay: float = option(0.0, "their weight decay", published=True, ge=0)
    first_words_length: float = option(0.67, "on the first domain", published=True, gt=0)
    first_rate: float = option(
        0.4, "of the words and prompts on the first domain, as a share", published=True, gt=0
    )
    words_anchor: float = option(0.5, "weight of the words' distillation", published=True, ge=0)
    others: int = option(256, "people in it besides the batch's", published=True, ge=0)
    shared: int = option(
        6, "prompt tokens of a block that all domains share", published=True, fixed=True, ge=1
    )
    slots: int = option(
        8, "that each domain adds to a block's pool", published=True, fixed=True, ge=1
    )
    length: int = option(6, "of a slot, in tokens", published=True, fixed=True, ge=1)
    chosen: int = option(4, "slots for each image", published=True, fixed=True, ge=1)
    blocks: int = option(4, "the last ones, that later domains train", published=True, ge=0)
    momentum: float = option(0.997, "of the teacher's weights", published=True, ge=0, le=1)
    features: float = option(0.5, "weight of the features' distillation", published=True, ge=0)
    logits: float = option(0.5, "weight of the text logits' distillation", published=True, ge=0)
    temperature: float = option(4.0, "of the latter", published=True, gt=0)

    def setup(self, model: ReIDModel) -> None:
        super().setup(model)
        BlockPrompts.install(
            model, shared=self.shared, slots=self.slots, length=self.length, chosen=self.chosen
        )
        self.starting_vectors: Tensor | None = None
        self.follower: ReIDModel | None = None
        """The teacher."""

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        domain, model = self.current_domain, self.current_domain.model
        blocks: Any = Backbone.of(model.backbone).blocks()
        if domain.previous_model is not None:
            model.backbone.requires_grad_(False)
            for block in blocks[::-1][: self.blocks]:
                block.requires_grad_(True)
            model.heads.necks[-1].requires_grad_(True)
        for block in blocks:
            block.prompts.shared.requires_grad_(True)
            block.prompts.pool.grow()
        if domain.previous_model is not None:
            assert self.vectors is not None
            self.starting_vectors = self.vectors.detach().clone()
            self.follower = copy_of(model).requires_grad_(False).eval()

    def training_phases(self) -> list[Phase]:
        assert self.vectors is not None and self.texts is not None
        domain, lr = self.current_domain, self.words_lr * self.module_rate_factor()
        if self.follower is None:
            schedule = Schedule(self.first_words_length, lr, self.words_decay, warmup=3 / 20)
            return [WordLearning(domain, self.vectors, self.texts).phase(schedule)]
        schedule = Schedule(self.words_length, lr, self.words_decay, warmup=3 / 12)
        return [AnchoredWords(domain, self).phase(schedule)]

    def module_rate_factor(self) -> float:
        return self.first_rate if self.follower is None else 1.0

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        losses = super().losses(step)
        if self.follower is None:
            return losses
        assert self.texts is not None
        with torch.no_grad():
            taught = Features.of(step.forward(step.images, self.follower))
        learned = Features.of(step.output)
        gaps = [F.mse_loss(mine, theirs) for mine, theirs in zip(learned, taught, strict=True)]
        target, logits = (side.projected @ self.texts.T for side in (taught, learned))
        return losses | {
            "feature-distillation": self.features * torch.stack(gaps).mean(),
            "text-distillation": self.logits
            * softened_divergence(target, logits, self.temperature),
        }

    @torch.no_grad()
    def after_update(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        if self.follower is not None:
            pairs = zip(
                self.follower.parameters(), self.current_domain.model.parameters(), strict=True
            )
            for slow, trained in pairs:
                if trained.requires_grad:
                    slow.lerp_(trained, 1 - self.momentum)

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        super().after_training_exp(strategy, **kwargs)
        self.starting_vectors = self.follower = None
