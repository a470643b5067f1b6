"""The loader that takes the place of a strategy's own in training."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from torch import Tensor

from lreid_plugins.data.loading.sampler import IdentitySampler, check_batch_fits
from lreid_plugins.data.loading.streams import RAW, DomainExperience, load_batch
from lreid_plugins.evaluation.scoring import numbered


def _cameras(experience: DomainExperience, labels: list[int]) -> list[int]:
    """Of the domain's own images, unless a plugin did more than add images after them."""
    own = [label for part in experience.parts for label in part.labels]
    records = (record for part in experience.parts for record in part.records)
    return (
        numbered(record.camera for record in records).tolist() if labels[: len(own)] == own else []
    )


class IdentityBatches:
    """One epoch of P×K batches, wherever the strategy's clock stands."""

    def __init__(self, strategy: Any) -> None:
        settings, seed = strategy.reid.settings, strategy.reid.seed
        labels = list(strategy.adapted_dataset.targets)
        check_batch_fits(strategy.experience.name, len(set(labels)), settings.train)
        self.clock, self.dataset = strategy.clock, strategy.adapted_dataset.with_transforms(RAW)
        step = self.clock.train_exp_counter
        cameras = _cameras(strategy.experience, labels)
        heads = accumulate(head.out_features for head in strategy.model.heads.classifiers)
        starts = sorted({*heads, *(part.classes[0] for part in strategy.experience.parts)})
        self.sampler = IdentitySampler(
            labels, settings.train, seed, step, "sampling", cameras=cameras, first_labels=starts
        )
        self.length = settings.train.epoch_length(len(labels), step)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[list[Tensor]]:
        first = self.clock.train_exp_iterations
        for iteration in range(first, first + self.length):
            yield load_batch(self.dataset, self.sampler.batch(iteration))
