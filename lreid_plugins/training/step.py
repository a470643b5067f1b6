"""What a method is shown of one iteration."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from lreid_plugins.models.network import ModelOutput
from lreid_plugins.training.current_domain import CurrentDomain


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
    indices: Tensor
    """Each image's place in `current_domain.labels`; −1 for one that a method added."""
    _teacher: Callable[[], ModelOutput | None] = field(repr=False)
    _domain: CurrentDomain = field(repr=False)
    _note: Callable[[str, Tensor | float], None] = field(repr=False)

    def log(self, name: str, value: Tensor | float) -> None:
        """Log the number `value` under this `name`, beside the losses. It is not trained on."""
        self._note(name, value)

    @cached_property
    def attributes(self) -> dict[str, list[str]]:
        """As `current_domain.attributes`, for this batch. An added image's are empty."""
        places = self.indices.tolist()
        return {
            name: [values[place] if place >= 0 else "" for place in places]
            for name, values in self._domain.attributes.items()
        }

    @property
    def cameras(self) -> Tensor:
        """Numbered as in `current_domain`; −1 for an added image."""
        return self._domain.cameras[self.indices].where(self.indices >= 0, -1)

    @property
    def tracklets(self) -> Tensor:
        """Numbered as in `current_domain`; −1 for an added image."""
        return self._domain.tracklets[self.indices].where(self.indices >= 0, -1)

    @property
    def teacher(self) -> ModelOutput | None:
        """The previous step's model on `images`; None on the first domain.

        It is computed on first use, and once for all methods of one `teacher_mode`.
        """
        return self._teacher()
