"""One training iteration: a batch, from its raw images to its loss.

Avalanche's loop calls `augment`, `forward` and `loss` in that order, with its plugins' callbacks
between them. It then goes backward through that loss, and steps the optimiser.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import torch
from torch import Tensor

from lreid_plugins.data.loading.augment import augment
from lreid_plugins.models.network import ModelOutput, ReIDModel
from lreid_plugins.training.batches import Drawn
from lreid_plugins.training.context import Context
from lreid_plugins.training.current_domain import CurrentDomain
from lreid_plugins.training.plugin import StrategyPlugin
from lreid_plugins.training.step import TrainStep
from lreid_plugins.training.teacher import Teacher, TeacherMode

Augmentation = Callable[[Tensor], Tensor]


@dataclass(eq=False)
class Iteration:
    context: Context
    methods: Sequence[StrategyPlugin]
    domain: CurrentDomain
    teacher: Teacher | None
    drawn: Drawn
    depth: int | None
    """How many of the backbone's stages the losses need. None for all of them, and the heads."""
    _views: int = 0
    _raw_images: Tensor = field(init=False)
    _output: ModelOutput = field(init=False)

    def augment(self, raw_images: Tensor) -> Tensor:
        """By the recipe, inside each method's own augmentation."""
        self._raw_images = raw_images
        pipeline: Augmentation = self._standard_augmentation
        for method in self.methods:
            pipeline = partial(self._method_augmentation, method, pipeline)
        return pipeline(raw_images)

    def forward(self, images: Tensor) -> Tensor:
        """The logits."""
        with self.context.keyed("forward"):
            self._output = self._outputs(images)
        return self._output.logits

    def loss(self, images: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        """The identity loss and each method's named losses, checked, ramped and summed."""
        context = self.context
        progress = context.strategy.clock.train_exp_iterations / context.iterations
        total = context.losses.total(self._named_losses(images, labels, logits), progress)
        return torch.zeros((), device=context.strategy.device) + total

    def _named_losses(
        self, images: Tensor, labels: Tensor, logits: Tensor
    ) -> Iterator[tuple[str, dict[str, Tensor]]]:
        if not any("identity-loss" in method.replaces for method in self.methods):
            yield "the trainer", {"identity": self.context.identity_loss(logits, labels)}
        teacher_in_mode = cache(partial(self._teacher_outputs, images))
        for method in self.methods:
            step = TrainStep(
                images=images,
                raw_images=self._raw_images,
                labels=labels,
                output=self._output,
                forward=self._outputs,
                forward_teacher=partial(self._teacher_outputs, mode=method.teacher_mode),
                indices=self.drawn.indices,
                _teacher=partial(teacher_in_mode, method.teacher_mode),
                _domain=self.domain,
                _note=partial(self.context.losses.note, method.name),
            )
            with self.context.keyed(method.name, "losses"):
                losses = method.losses(step)
            yield method.name, losses

    def _standard_augmentation(self, images: Tensor) -> Tensor:
        self._views += 1  # A method that asks for two views gets two different ones.
        is_drawn = self._views == 1 and images is self.drawn.images
        draws = self.drawn.augmentation if is_drawn else None
        with self.context.keyed("augmentation", str(self._views)):
            return augment(images, self.context.settings.augment, draws)

    def _method_augmentation(
        self, method: StrategyPlugin, standard: Augmentation, images: Tensor
    ) -> Tensor:
        with self.context.keyed(method.name, "augment"):
            return method.augment(images, standard)

    def _outputs(self, images: Tensor, model: ReIDModel | None = None) -> ModelOutput:
        with self.context.compute.training():
            return (model or self.context.model).outputs(images, self.depth)

    def _teacher_outputs(self, images: Tensor, mode: TeacherMode) -> ModelOutput | None:
        if self.teacher is None:
            return None
        with self.context.compute.training():
            return self.teacher.outputs(images, mode, self.depth)
