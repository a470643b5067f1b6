"""What all parts of the training share: a strategy, its recipe, and its ways of computing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn

from lreid_plugins._utils.randomness import keyed
from lreid_plugins.compute.passes import Compute
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.losses import identity_loss
from lreid_plugins.models.network import ReIDModel, evaluating
from lreid_plugins.training.feeding import Feeder, OrderedBatches
from lreid_plugins.training.ledger import LossLedger


@dataclass(eq=False)
class Context:
    strategy: SupervisedTemplate
    """Avalanche's side: the model, the clock, the experience and the batch."""
    settings: Settings
    seed: int
    compute: Compute
    losses: LossLedger
    epoch_length: int = 0
    """Of the current domain, in iterations. It is known once the domain has its loader."""

    @property
    def model(self) -> ReIDModel:
        return self.strategy.model

    @property
    def iterations(self) -> int:
        """Of the current domain."""
        return self.strategy.train_epochs * self.epoch_length

    def keyed(self, *purpose: str) -> AbstractContextManager[None]:
        """Random numbers that depend on the seed, the step, the iteration and the purpose alone."""
        clock = self.strategy.clock
        position = clock.train_exp_counter, clock.train_exp_iterations
        return keyed(self.seed, *position, *purpose, device=self.strategy.device)

    def identity_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        train, domain_of = self.settings.train, self.model.heads.domain_of
        return identity_loss(
            logits,
            labels,
            train.label_smoothing,
            allowed=domain_of[labels, None] == domain_of if train.softmax == "own-head" else None,
            smoothing_classes=train.smoothing_classes,
        )

    def in_order(
        self, dataset: AvalancheDataset, indices: Sequence[int] | None = None
    ) -> OrderedBatches:
        """Batches of the data set's images, or of those at `indices`."""
        feeder = Feeder(dataset, self.compute.device, self.compute.ranks)
        places = range(len(dataset)) if indices is None else indices
        return OrderedBatches(feeder, places, self.strategy.eval_mb_size)

    def features_of(
        self, module: nn.Module, dataset: AvalancheDataset, indices: Sequence[int]
    ) -> Tensor:
        batches = self.in_order(dataset, indices)
        with evaluating(module):
            return torch.cat([self.compute.embed(module, normalise(batch[0])) for batch in batches])
