"""The training images whose labels `data.label_rate` hides."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils.data import ConcatDataset

from lreid_plugins._utils import UserError
from lreid_plugins.compute.ranks import ALONE
from lreid_plugins.models.network import Embedding
from lreid_plugins.training.context import Context
from lreid_plugins.training.feeding import Feeder
from lreid_plugins.training.streams import LabelledImages, avalanche_dataset

NO_LABEL = -1


class UnlabelledImages:
    """They come in no batch unless a method draws them. `len` tells how many there are."""

    def __init__(self, context: Context, parts: Sequence[LabelledImages]) -> None:
        self._context = context
        hidden = [LabelledImages(p.domain, p.unlabelled, p.cache, NO_LABEL) for p in parts]
        self._count = sum(map(len, hidden))
        self._dataset = avalanche_dataset(ConcatDataset(hidden), [NO_LABEL] * self._count)

    def __len__(self) -> int:
        return self._count

    def images(self, indices: Tensor) -> Tensor:
        """Some of them by their places, unaugmented and as uint8."""
        feeder = Feeder(self._dataset, self._context.strategy.device, ALONE)
        return feeder.batch(self._places(indices))[0]

    def features(self, embedder: nn.Module | None = None, indices: Tensor | None = None) -> Tensor:
        """A row for each of them or of `indices`, as `CurrentDomain.features` gives it."""
        embedder = Embedding(self._context.model) if embedder is None else embedder
        places = self._places(torch.arange(self._count) if indices is None else indices)
        return self._context.features_of(embedder, self._dataset, places)

    def _places(self, indices: Tensor) -> list[int]:
        if not self._count:
            raise UserError("This domain has no unlabelled images. Check len(domain.unlabelled).")
        return indices.tolist()
