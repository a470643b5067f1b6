"""CLIP-ReID's first stage: words for each person, learned between the two frozen towers."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lreid_plugins import CurrentDomain, Phase, PhaseStep, PooledFeature, TextTower

BATCH = 64
AT_ONCE = 256
WARMUP_FROM, FLOOR = 0.03, 0.003


class Schedule(NamedTuple):
    length: float
    lr: float
    weight_decay: float
    warmup: float
    """As a share of the stage."""


def contrastive(left: Tensor, right: Tensor, labels: Tensor) -> Tensor:
    """Each row of `left` should pick its own person's rows of `right`, by raw dot products."""
    same = labels[:, None] == labels
    return -((left @ right.T).log_softmax(1).mul(same).sum(1) / same.sum(1)).mean()


def warm_cosine(warmup: float, progress: float) -> float:
    if progress < warmup:
        return WARMUP_FROM + (1 - WARMUP_FROM) * progress / warmup
    return FLOOR + (1 - FLOOR) * (1 + math.cos(math.pi * progress)) / 2


class WordLearning:
    """It holds only what can be computed again, and computes it when it is first needed."""

    def __init__(self, domain: CurrentDomain, vectors: nn.Parameter, texts: Tensor) -> None:
        """`vectors` is people × words × a word's width. `texts` is filled in at the end."""
        self.domain, self.vectors, self.texts = domain, vectors, texts
        self.sentence = f"A photo of a {'X ' * vectors.shape[1]}person."
        self.first_label = domain.model.num_identities - len(vectors)

    @cached_property
    def tower(self) -> TextTower:
        return TextTower(self.domain.model)

    @cached_property
    def images(self) -> Tensor:
        """The projected class token of each unaugmented image."""
        return self.domain.features(PooledFeature(self.domain.model))[:, -self.texts.shape[1] :]

    def phase(self, schedule: Schedule) -> Phase:
        optimizer = torch.optim.Adam(
            [self.vectors], schedule.lr, weight_decay=schedule.weight_decay
        )
        rate = partial(warm_cosine, schedule.warmup)
        return Phase(
            "words",
            optimizer,
            self.losses,
            schedule.length,
            batch_size=BATCH,
            rate=rate,
            finish=self.finish,
        )

    def losses(self, step: PhaseStep) -> dict[str, Tensor]:
        texts = self.texts_of(step.labels - self.first_label, step)
        return {"contrast": self.both_ways(self.images[step.indices], texts, step.labels)}

    @staticmethod
    def both_ways(images: Tensor, texts: Tensor, labels: Tensor) -> Tensor:
        return contrastive(images, texts, labels) + contrastive(texts, images, labels)

    def texts_of(self, people: Tensor, step: PhaseStep) -> Tensor:
        tower = self.tower
        with step.precision():
            return tower.with_words(self.sentence, self.vectors.index_select(0, people))

    @torch.no_grad()
    def everyones_texts(self, vectors: Tensor) -> Tensor:
        return torch.cat([self.tower.with_words(self.sentence, v) for v in vectors.split(AT_ONCE)])

    def finish(self) -> None:
        self.texts.copy_(self.everyones_texts(self.vectors))
        del self.tower
