"""What a method is shown: one training iteration, and the domain that is being learned."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from lreid_plugins.data.streams import OrderedBatches, avalanche_dataset
from lreid_plugins.models.network import ModelOutput, ReIDModel

TeacherMode = Literal["eval", "batch", "batch-necks"]


class Teacher:
    """A frozen copy of the model. Its BatchNorm can use batch statistics, and never learns them."""

    def __init__(self, model: ReIDModel) -> None:
        self.model = deepcopy(model).requires_grad_(False).eval()

    @torch.no_grad()
    def outputs(self, images: Tensor, mode: TeacherMode) -> ModelOutput:
        scope = {"eval": nn.Identity(), "batch": self.model, "batch-necks": self.model.heads}[mode]
        norms = [m for m in scope.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        tracked = [norm for norm in norms if norm.track_running_stats]
        for norm in tracked:
            norm.training, norm.track_running_stats = True, False
        try:
            return self.model.outputs(images)
        finally:
            for norm in tracked:
                norm.training, norm.track_running_stats = False, True


@dataclass(frozen=True, eq=False)
class TrainStep:
    """One P×K batch."""

    images: Tensor
    """Augmented and normalised: what the model saw."""
    raw_images: Tensor
    """The same images as uint8, resized only."""
    labels: Tensor
    """Columns of `output.logits`."""
    output: ModelOutput
    forward: Callable[[Tensor], ModelOutput] = field(repr=False)
    """A further pass of the model, at the trainer's precision."""
    forward_teacher: Callable[[Tensor], ModelOutput | None] = field(repr=False)
    """A further pass of the teacher, in the method's `teacher_mode`."""
    _teacher: Callable[[], ModelOutput | None] = field(repr=False)

    @property
    def teacher(self) -> ModelOutput | None:
        """The previous step's model on `images`; None on the first domain.

        It is computed on first use, and once for all methods of one `teacher_mode`.
        """
        return self._teacher()


@dataclass(frozen=True, eq=False)
class CurrentDomain:
    """The domain that is being learned."""

    name: str
    index: int
    """0 for the first domain."""
    model: ReIDModel
    previous_model: ReIDModel | None
    """Frozen as it was when this domain began; None on the first domain."""
    _strategy: Any = field(repr=False)

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """All its training images once, unaugmented and as uint8, with their labels."""
        strategy = self._strategy
        for images, labels, _ in OrderedBatches(strategy.experience.dataset, strategy.eval_mb_size):
            yield images.to(strategy.device), labels.to(strategy.device)

    def add_images(self, images: Tensor, labels: Tensor) -> None:
        """Mix stored uint8 images into the batches. Call it in after_train_dataset_adaptation."""
        extra = avalanche_dataset(TensorDataset(images.cpu(), labels.cpu()), labels.tolist())
        self._strategy.adapted_dataset = self._strategy.adapted_dataset.concat(extra)
