"""What a method is shown of the domain that is being learned."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import torch
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from lreid_plugins._utils.transfer import upload
from lreid_plugins.compute.ranks import ALONE
from lreid_plugins.data.loading.augment import augment, flip_and_crop
from lreid_plugins.data.record import Record
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.models.network import Embedding, ReIDModel
from lreid_plugins.training.context import Context
from lreid_plugins.training.feeding import Feeder
from lreid_plugins.training.streams import avalanche_dataset
from lreid_plugins.training.unlabelled import UnlabelledImages


@dataclass(frozen=True, eq=False)
class CurrentDomain:
    """The domain that is being learned, and the recipe's ways with it."""

    name: str
    index: int
    """0 for the first domain."""
    model: ReIDModel
    previous_model: ReIDModel | None
    """Frozen as it was when this domain began; None on the first domain."""
    _context: Context = field(repr=False)

    @property
    def _strategy(self) -> SupervisedTemplate:
        return self._context.strategy

    @property
    def is_track_site(self) -> bool:
        """Then `labels` are a model's links between `tracklets`: some wrong, and many missing."""
        return all(part.domain.is_track_site for part in self._strategy.experience.parts)

    @property
    def iterations(self) -> int:
        """That the recipe gives this domain. Known from before_training_exp on."""
        return self._context.iterations

    @property
    def labels(self) -> Tensor:
        """Of all its training images, in the order of `batches` and `features`."""
        labels = [label for part in self._strategy.experience.parts for label in part.labels]
        return upload(torch.tensor(labels), self._strategy.device)

    @cached_property
    def cameras(self) -> Tensor:
        """A number for each image's camera. Without cameras, each tracklet or image has its own."""
        return self._numbered(lambda r: r.view if r.camera is not None else (r.identity, r.view))

    @cached_property
    def tracklets(self) -> Tensor:
        """A number for each image's tracklet. An image without one has its own."""
        return self._numbered(lambda record: record.labels if record.tracklet else record)

    @cached_property
    def attributes(self) -> dict[str, list[str]]:
        """A manifest's other columns, by their names in lower case: a text for each image."""
        parts = self._strategy.experience.parts
        return {
            name: [part.domain.attribute(name, record) for part in parts for record in part.records]
            for name in dict.fromkeys(name for part in parts for name in part.domain.attributes)
        }

    @cached_property
    def unlabelled(self) -> UnlabelledImages:
        """The images whose labels `data.label_rate` hides. All else here is of the other images."""
        return UnlabelledImages(self._context, self._strategy.experience.parts)

    def _numbered(self, key: Callable[[Record], Hashable]) -> Tensor:
        parts = self._strategy.experience.parts
        numbers = numbered((part.domain.name, key(r)) for part in parts for r in part.records)
        return upload(torch.from_numpy(numbers), self._strategy.device)

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """All its training images once, unaugmented and as uint8, with their labels."""
        for images, labels, _ in self._context.in_order(self._strategy.experience.dataset):
            yield images, labels

    def images(self, indices: Tensor) -> Tensor:
        """Some of them, by their places in `labels`."""
        # Not shared out, since ranks may choose differently where their GPUs round differently.
        feeder = Feeder(self._strategy.experience.dataset, self._strategy.device, ALONE)
        return feeder.batch(indices.tolist())[0]

    def features(self, embedder: nn.Module | None = None, indices: Tensor | None = None) -> Tensor:
        """A row for each of them or of `indices`, from a module in eval mode.

        The default module is the model's embedding.
        """
        embedder = Embedding(self.model) if embedder is None else embedder
        dataset = self._strategy.experience.dataset
        places = range(len(dataset)) if indices is None else indices.tolist()
        return self._context.features_of(embedder, dataset, places)

    def add_images(self, images: Tensor, labels: Tensor) -> None:
        """Mix stored uint8 images into the batches. Call it in after_train_dataset_adaptation."""
        extra = avalanche_dataset(TensorDataset(images.cpu(), labels.cpu()), labels.tolist())
        self._strategy.adapted_dataset = self._strategy.adapted_dataset.concat(extra)

    def augment(self, images: Tensor) -> Tensor:
        """From uint8 images to a new random view, as the network's input."""
        return augment(images, self._context.settings.augment)

    def flip_and_crop(self, images: Tensor) -> Tensor:
        """The first part of `augment`, which leaves them uint8."""
        return flip_and_crop(images, self._context.settings.augment)

    def identity_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """With the recipe's smoothing and its choice of classes."""
        return self._context.identity_loss(logits, labels)
