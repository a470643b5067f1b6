"""Test features in evaluation. A readout's descriptors are kept while its network stands still."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import torch
from avalanche.benchmarks.utils import AvalancheDataset
from torch import Tensor, nn

from lreid_plugins._utils import digest
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.training.context import Context
from lreid_plugins.training.streams import DomainExperience, LabelledImages


class KeptDescriptors:
    """Each test set's descriptors, all from the same weights."""

    def __init__(self) -> None:
        self.of: WeakKeyDictionary[LabelledImages, Tensor] = WeakKeyDictionary()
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
            self.of = WeakKeyDictionary()
            self.weights = weights

    def keep(self, images: LabelledImages, descriptors: Tensor, megabytes: int) -> None:
        if sum(held.nbytes for held in (*self.of.values(), descriptors)) <= megabytes << 20:
            self.of[images] = descriptors


class EvaluationPasses:
    encoder: Encoder
    """The one that is being scored."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.kept = KeptDescriptors()
        self.saved: Encoder | None = None
        """A run puts its saved model here, which is then scored in place of the live one."""
        self.images_are_unused = False
        """True where no plugin looks at a test image, so that kept ones need no decoding."""
        self._batches: list[Tensor] = []

    def begin(self, live_feature: nn.Module) -> None:
        self.encoder = self.saved or Encoder(live_feature, self.context.settings)
        if self.encoder.metric is not None:
            self.kept.drop_unless_from(self.encoder.descriptor)

    def end(self) -> None:
        del self.encoder

    def batches(
        self, experience: DomainExperience, dataset: AvalancheDataset
    ) -> Iterable[list[Tensor]]:
        if not (self.images_are_unused and experience.parts[0] in self.kept.of):
            return self.context.in_order(dataset)
        batches = torch.tensor(experience.parts[0].labels).split(self.context.strategy.eval_mb_size)
        return [[torch.empty(len(rows), 0), rows, torch.zeros_like(rows)] for rows in batches]

    def begin_domain(self, images: LabelledImages) -> None:
        self._images = images
        self._batches = []
        self._done = 0

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        encoder = self.encoder
        if encoder.metric is not None and self._images in self.kept.of:
            descriptors = self.kept.of[self._images][self._done : self._done + len(images)]
        else:
            descriptors = self.context.compute.embed(encoder.descriptor, normalise(images))
        if encoder.metric is not None:
            self._batches.append(descriptors.cpu())
            self._done += len(images)
        return encoder.features_of(descriptors.to(images.device))

    def end_domain(self) -> None:
        descriptors = self.descriptors()
        if descriptors is not None and self._images not in self.kept.of:
            self.kept.keep(self._images, descriptors, self.context.settings.data.cache_mb)

    def descriptors(self) -> Tensor | None:
        """Of the domain that was embedded last, if the test feature has two parts."""
        return torch.cat(self._batches) if self._batches else None
