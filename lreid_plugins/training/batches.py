"""The loader that takes the place of a strategy's own in training."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from lreid_plugins.data.loading.augment import draw_augmentation
from lreid_plugins.data.loading.sampler import IdentitySampler, check_has_negatives
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.training.context import Context
from lreid_plugins.training.feeding import Feeder
from lreid_plugins.training.look_alikes import looks_of


class Drawn(NamedTuple):
    """What is known of a batch beyond Avalanche's images and labels."""

    images: Tensor
    indices: Tensor
    """Their places among the domain's images; −1 for one that a plugin added."""
    augmentation: Tensor
    """The random draws of their first view, which travel to the device with them."""


class IdentityBatches:
    """One epoch of P×K batches, wherever the strategy's clock stands."""

    latest: Drawn

    def __init__(self, context: Context) -> None:
        strategy, train = context.strategy, context.settings.train
        self.context = context
        labels = list(strategy.adapted_dataset.targets)
        if strategy.train_epochs:
            check_has_negatives(strategy.experience.name, len(set(labels)))
        self.feeder = Feeder(strategy.adapted_dataset, strategy.device, context.compute.ranks)

        parts = strategy.experience.parts
        domain_labels = [label for part in parts for label in part.labels]
        records = [record for part in parts for record in part.records]
        # A plugin may add images after the domain's own. If it did more, none can be told.
        is_prefix = labels[: len(domain_labels)] == domain_labels
        self._of_domain = len(domain_labels) if is_prefix else 0
        cameras = numbered(record.camera for record in records[: self._of_domain]).tolist()
        heads = accumulate(head.out_features for head in context.model.heads.classifiers)
        starts = sorted({*heads, *(part.classes[0] for part in parts)})
        step = strategy.clock.train_exp_counter
        wants_looks = train.look_alikes and strategy.train_epochs
        self.sampler = IdentitySampler(
            labels,
            train,
            context.seed,
            step,
            "sampling",
            cameras=cameras,
            first_labels=starts,
            looks_of=partial(looks_of, context) if wants_looks else None,
        )
        self.length = train.epoch_length(len(labels), step)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[list[Tensor]]:
        first = self.context.strategy.clock.train_exp_iterations
        for iteration in range(first, first + self.length):
            chosen = self.sampler.batch(iteration)
            decoded = self.feeder.decode(chosen)
            shape = decoded.permute(0, 3, 1, 2).shape
            with self.context.keyed("augmentation", "1"):
                draws = draw_augmentation(shape, self.context.settings.augment)
            places = torch.tensor([index if index < self._of_domain else -1 for index in chosen])
            *batch, places, draws = self.feeder.send(decoded, chosen, places, draws)
            self.latest = Drawn(batch[0], places, draws)
            yield batch
