"""One training iteration: a batch, from its raw images to its named losses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lreid_plugins.data.loading.augment import augment
from lreid_plugins.models.network import ModelOutput, ReIDModel
from lreid_plugins.training.teacher import TeacherMode

if TYPE_CHECKING:
    from lreid_plugins.training.coordinator import Coordinator
    from lreid_plugins.training.route import ReIDStrategy


@dataclass(frozen=True, eq=False)
class TrainStep:
    """What a method is shown of one iteration: one P×K batch."""

    images: Tensor
    """Augmented and normalised: what the model saw."""
    raw_images: Tensor
    """The same images as uint8, resized only."""
    labels: Tensor
    """Columns of `output.logits`."""
    output: ModelOutput
    forward: Callable[..., ModelOutput] = field(repr=False)
    """A further pass, `forward(images)` or `forward(images, other_model)`, as the trainer's own."""
    forward_teacher: Callable[[Tensor], ModelOutput | None] = field(repr=False)
    """A further pass of the teacher, in the method's `teacher_mode`."""
    _teacher: Callable[[], ModelOutput | None] = field(repr=False)
    _reid: "Coordinator" = field(repr=False)
    _owner: str = "a method"

    def log(self, name: str, value: Tensor | float) -> None:
        """Log the number `value` under this `name`, beside the losses. It is not trained on."""
        self._reid.losses.note(self._owner, name, value)

    @cached_property
    def attributes(self) -> dict[str, list[str]]:
        """As `current_domain.attributes`, for this batch. An added image's are empty."""
        places = self.indices.tolist()
        return {
            name: [values[place] if place >= 0 else "" for place in places]
            for name, values in self._reid.current_domain.attributes.items()
        }

    @cached_property
    def indices(self) -> Tensor:
        """Each image's place in `current_domain.labels`; −1 for one that a method added."""
        return self._reid.batches.indices

    @property
    def cameras(self) -> Tensor:
        """Numbered as in `current_domain`; −1 for an added image."""
        return self._reid.current_domain.cameras[self.indices].where(self.indices >= 0, -1)

    @property
    def tracklets(self) -> Tensor:
        """Numbered as in `current_domain`; −1 for an added image."""
        return self._reid.current_domain.tracklets[self.indices].where(self.indices >= 0, -1)

    @property
    def teacher(self) -> ModelOutput | None:
        """The previous step's model on `images`; None on the first domain.

        It is computed on first use, and once for all methods of one `teacher_mode`.
        """
        return self._teacher()


class Iteration:
    """Made from the strategy's raw batch, which it augments in place."""

    def __init__(self, strategy: "ReIDStrategy") -> None:
        self.strategy, self.reid = strategy, strategy.reid
        self.raw_images, self._views = strategy.mb_x, 0
        pipeline: Callable[[Tensor], Tensor] = self._standard_augmentation
        for method in self.reid.methods:
            pipeline = partial(self._method_augmentation, method, pipeline)
        strategy.mbatch[0] = pipeline(self.raw_images)

    def forward(self) -> Tensor:
        with self.reid.keyed("forward"):
            self.output = self._outputs(self.strategy.mb_x)
        return self.output.logits

    def named_losses(self) -> Iterator[tuple[str, Any]]:
        """Each owner's losses: the identity loss, and then each method's."""
        reid, images, labels = self.reid, self.strategy.mb_x, self.strategy.mb_y
        if not any("identity-loss" in method.replaces for method in reid.methods):
            yield "the trainer", {"identity": reid.identity_loss(self.strategy.mb_output, labels)}
        teacher = cache(partial(self._teacher_outputs, images))
        for method in reid.methods:
            mode = method.teacher_mode
            passes = (
                self._outputs,
                partial(self._teacher_outputs, mode=mode),
                partial(teacher, mode),
            )
            with reid.keyed(method.name, "losses"):
                losses = method.losses(
                    TrainStep(
                        images, self.raw_images, labels, self.output, *passes, reid, method.name
                    )
                )
            yield method.name, losses

    def _standard_augmentation(self, images: Tensor) -> Tensor:
        self._views += 1  # A method that asks for two views gets two different ones.
        is_drawn = self._views == 1 and images is self.raw_images is self.reid.batches.images
        with self.reid.keyed("augmentation", str(self._views)):
            return augment(
                images, self.reid.settings.augment, self.reid.batches.draws if is_drawn else None
            )

    def _method_augmentation(self, method: Any, standard: Any, images: Tensor) -> Tensor:
        with self.reid.keyed(method.name, "augment"):
            return method.augment(images, standard)

    def _outputs(self, images: Tensor, model: ReIDModel | None = None) -> ModelOutput:
        with self.reid.compute.training():
            return (model or self.reid.model).outputs(images, self.reid.depth)

    def _teacher_outputs(self, images: Tensor, mode: TeacherMode) -> ModelOutput | None:
        with self.reid.compute.training():
            teacher = self.reid.teacher
            return teacher.outputs(images, mode, self.reid.depth) if teacher else None
