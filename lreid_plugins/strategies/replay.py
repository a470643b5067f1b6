"""Replay from a bounded store of images."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lreid_plugins import ReIDModel, ReIDStrategy, StrategyPlugin, option


@dataclass(eq=False)
class Replay(StrategyPlugin):
    """Keep a few images of some earlier people, and draw them into the P×K batches."""

    name = "replay"
    idle_on_first_domain = True
    stores_images = True

    images: int = option(500, "kept in all, shared equally among domains", published=False, ge=1)
    per_identity: int = option(2, "images of each kept person", published=False, ge=1)

    def setup(self, model: ReIDModel) -> None:
        self.stores: list[tuple[Tensor, Tensor]] = []

    def after_train_dataset_adaptation(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        for images, labels in self.stores:
            if len(labels):
                self.current_domain.add_images(images, labels)

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        share = self.images // (len(self.stores) + 1)
        labels = self.current_domain.labels.cpu()
        people = labels.unique()
        # A person's images stay together, so cutting a store short keeps positive pairs.
        chosen = torch.cat(
            [
                _shuffled((labels == person).nonzero()[:, 0])[: self.per_identity]
                for person in _shuffled(people)[:share]
            ]
            or [labels[:0]]
        )[:share]
        images = self.current_domain.images(chosen).cpu() if len(chosen) else torch.empty(0)
        stores = [*self.stores, (images, labels[chosen])]
        self.stores = [(x[:share].clone(), y[:share].clone()) for x, y in stores]


def _shuffled(values: Tensor) -> Tensor:
    return values[torch.randperm(len(values))]
