"""The previous step's model, frozen."""

from copy import deepcopy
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
    def outputs(self, images: Tensor, mode: TeacherMode, depth: int | None = None) -> ModelOutput:
        scope = {"eval": nn.Identity(), "batch": self.model, "batch-necks": self.model.heads}[mode]
        norms = [m for m in scope.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        tracked = [norm for norm in norms if norm.track_running_stats]
        for norm in tracked:
            norm.training, norm.track_running_stats = True, False
        try:
            return self.model.outputs(images, depth)
        finally:
            for norm in tracked:
                norm.training, norm.track_running_stats = False, True
