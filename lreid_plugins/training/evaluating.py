"""Test features in evaluation. A readout's descriptors are kept while its network stands still."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.models.parts import TwoParts


class KeptDescriptors:
    """Each test set's batches of descriptors, all from the same weights."""

    def __init__(self) -> None:
        self.batches: WeakKeyDictionary[Any, list[Tensor]] = WeakKeyDictionary()
        self._weights = ""

    def drop_unless_from(self, descriptor: nn.Module) -> None:
        # The heads grow with every domain, and the stages do not depend on them.
        deciding = descriptor.model.backbone if type(descriptor) is StageDescriptor else descriptor
        if (weights := weights_digest(deciding)) != self._weights:
            self.batches, self._weights = WeakKeyDictionary(), weights

    def keep(self, images: Any, batches: list[Tensor], megabytes: int) -> None:
        held = sum(batch.nbytes for own in (*self.batches.values(), batches) for batch in own)
        if batches and held <= megabytes << 20:
            self.batches[images] = batches


class EvaluationPasses:
    def __init__(self, reid: Any) -> None:
        self.reid, self.kept = reid, KeptDescriptors()
        self._batches: list[Tensor] = []

    def begin(self, module: nn.Module) -> None:
        self.module = module
        if isinstance(module, TwoParts):
            self.kept.drop_unless_from(module[0])

    def begin_domain(self, images: Any) -> None:
        self._images, self._batches = images, []

    def __call__(self, images: Tensor) -> Tensor:
        module, embed = self.module, self.reid.compute.embed
        if not isinstance(module, TwoParts):
            return embed(module, normalise(images))
        kept, place = self.kept.batches.get(self._images), len(self._batches)
        self._batches.append(kept[place] if kept else embed(module[0], normalise(images)).cpu())
        with torch.no_grad():
            return module[1](self._batches[-1].to(images.device))

    def end_domain(self) -> None:
        self.kept.keep(self._images, self._batches, self.reid.settings.data.cache_mb)

    def descriptors(self) -> Tensor | None:
        """Of the domain that was embedded last, if the test feature has two parts."""
        return torch.cat(self._batches) if self._batches else None
