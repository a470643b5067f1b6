"""Test features in evaluation. A readout's descriptors are kept while its network stands still."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.models.parts import TwoParts


class EvaluationPasses:
    def __init__(self, reid: Any) -> None:
        self.reid = reid
        self._kept: WeakKeyDictionary[Any, list[Tensor]] = WeakKeyDictionary()
        self._weights = ""
        self._batches: list[Tensor] = []

    def begin(self, module: nn.Module) -> None:
        self.module = module
        weights = weights_digest(module[0]) if isinstance(module, TwoParts) else ""
        if weights != self._weights:
            self._kept, self._weights = WeakKeyDictionary(), weights

    def begin_domain(self, images: Any) -> None:
        self._images, self._batches = images, []

    def __call__(self, images: Tensor) -> Tensor:
        module, embed = self.module, self.reid.compute.embed
        if not isinstance(module, TwoParts):
            return embed(module, normalise(images))
        kept, place = self._kept.get(self._images), len(self._batches)
        self._batches.append(kept[place] if kept else embed(module[0], normalise(images)).cpu())
        with torch.no_grad():
            return module[1](self._batches[-1].to(images.device))

    def end_domain(self) -> None:
        held = sum(batch.nbytes for own in (*self._kept.values(), self._batches) for batch in own)
        if self._batches and held <= self.reid.settings.data.cache_mb << 20:
            self._kept[self._images] = self._batches

    def descriptors(self) -> Tensor | None:
        """Of the domain that was embedded last, if the test feature has two parts."""
        return torch.cat(self._batches) if self._batches else None
