"""What a method is shown of one training iteration."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn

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
    forward: Callable[..., ModelOutput] = field(repr=False)
    """A further pass, `forward(images)` or `forward(images, other_model)`, as the trainer's own."""
    forward_teacher: Callable[[Tensor], ModelOutput | None] = field(repr=False)
    """A further pass of the teacher, in the method's `teacher_mode`."""
    _teacher: Callable[[], ModelOutput | None] = field(repr=False)

    @property
    def teacher(self) -> ModelOutput | None:
        """The previous step's model on `images`; None on the first domain.

        It is computed on first use, and once for all methods of one `teacher_mode`.
        """
        return self._teacher()
