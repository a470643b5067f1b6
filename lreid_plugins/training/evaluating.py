"""Test features in evaluation. A readout's descriptors are kept while its network stands still."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lreid_plugins._utils import digest
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.models.parts import TwoParts
from lreid_plugins.training.feeding import OrderedBatches

if TYPE_CHECKING:
    from lreid_plugins.training.coordinator import Coordinator


class KeptDescriptors:
    """Each test set's descriptors, all from the same weights."""

    def __init__(self) -> None:
        self.of: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()
        self.weights = ""

    def drop_unless_from(self, descriptor: nn.Module) -> None:
        if type(descriptor) is StageDescriptor:  # It does not depend on the heads, which grow.
            fitted = [matrix.tolist() for matrix in descriptor.channels.values()]
            token = ["token"] if descriptor.token_width else []
            backbone = weights_digest(descriptor.model.backbone)
            weights = digest(backbone, descriptor.focus, *fitted, *token)
        else:
            weights = weights_digest(descriptor)
        if weights != self.weights:
            self.of, self.weights = WeakKeyDictionary(), weights

    def keep(self, images: Any, descriptors: Tensor, megabytes: int) -> None:
        if sum(held.nbytes for held in (*self.of.values(), descriptors)) <= megabytes << 20:
            self.of[images] = descriptors


class EvaluationPasses:
    def __init__(self, reid: "Coordinator") -> None:
        self.reid, self.kept = reid, KeptDescriptors()
        self.images_are_unused = False
        """True where no plugin looks at a test image, so that kept ones need no decoding."""
        self._batches: list[Tensor] = []

    def begin(self, module: nn.Module) -> None:
        self.module = module
        if isinstance(module, TwoParts):
            self.kept.drop_unless_from(module[0])

    def batches(self, experience: Any, dataset: Any) -> Iterable[list[Tensor]]:
        if not (self.images_are_unused and experience.parts[0] in self.kept.of):
            return OrderedBatches(self.reid, dataset)
        labels = torch.tensor(experience.parts[0].labels).split(self.reid.strategy.eval_mb_size)
        return [[torch.empty(len(own), 0), own, torch.zeros_like(own)] for own in labels]

    def begin_domain(self, images: Any) -> None:
        self._images, self._batches, self._done = images, [], 0

    def __call__(self, images: Tensor) -> Tensor:
        module, embed = self.module, self.reid.compute.embed
        if not isinstance(module, TwoParts):
            return embed(module, normalise(images))
        if self._images in self.kept.of:
            descriptors = self.kept.of[self._images][self._done : self._done + len(images)]
        else:
            descriptors = embed(module[0], normalise(images)).cpu()
        self._batches.append(descriptors)
        self._done += len(images)
        with torch.no_grad():
            return module[1](descriptors.to(images.device))

    def end_domain(self) -> None:
        if self._images not in self.kept.of and (found := self.descriptors()) is not None:
            self.kept.keep(self._images, found, self.reid.settings.data.cache_mb)

    def descriptors(self) -> Tensor | None:
        """Of the domain that was embedded last, if the test feature has two parts."""
        return torch.cat(self._batches) if self._batches else None
