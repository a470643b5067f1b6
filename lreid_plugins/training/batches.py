"""The loader that takes the place of a strategy's own in training."""

from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lreid_plugins.data.loading.augment import draw_augmentation
from lreid_plugins.data.loading.sampler import IdentitySampler, check_has_negatives
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.training.feeding import Feeder

if TYPE_CHECKING:
    from lreid_plugins.training.route import ReIDStrategy


class IdentityBatches:
    """One epoch of P×K batches, wherever the strategy's clock stands."""

    def __init__(self, strategy: "ReIDStrategy") -> None:
        train, seed = strategy.reid.settings.train, strategy.reid.seed
        labels = list(strategy.adapted_dataset.targets)
        if strategy.train_epochs:
            check_has_negatives(strategy.experience.name, len(set(labels)))
        self.clock, self.reid = strategy.clock, strategy.reid
        self.feeder = Feeder(strategy.adapted_dataset, strategy.device, self.reid.compute.ranks)
        step = self.clock.train_exp_counter
        own = [label for part in strategy.experience.parts for label in part.labels]
        records = [record for part in strategy.experience.parts for record in part.records]
        # A plugin may add images after the domain's own. If it did more, none can be told.
        self._own = len(own) if labels[: len(own)] == own else 0
        cameras = numbered(record.camera for record in records[: self._own]).tolist()
        heads = accumulate(head.out_features for head in strategy.model.heads.classifiers)
        starts = sorted({*heads, *(part.classes[0] for part in strategy.experience.parts)})
        self.sampler = IdentitySampler(
            labels, train, seed, step, "sampling", cameras=cameras, first_labels=starts
        )
        self.length = train.epoch_length(len(labels), step)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[list[Tensor]]:
        first = self.clock.train_exp_iterations
        for iteration in range(first, first + self.length):
            chosen = self.sampler.batch(iteration)
            decoded = self.feeder.decode(chosen)
            shape = decoded.permute(0, 3, 1, 2).shape
            with self.reid.keyed("augmentation", "1"):
                draws = draw_augmentation(shape, self.reid.settings.augment)
            own = torch.tensor([index if index < self._own else -1 for index in chosen])
            # For the batch under way: its places among the domain's images, and its first view.
            *batch, self.indices, self.draws = self.feeder.send(decoded, chosen, own, draws)
            self.images = batch[0]
            yield batch
