"""Learning without Forgetting, in the form that lifelong re-ID code uses."""

from dataclasses import dataclass

from torch import Tensor

from lreid_plugins import StrategyPlugin, TrainStep, option
from lreid_plugins.losses import distillation


@dataclass(eq=False)
class LwF(StrategyPlugin):
    """Distil the previous model's logits on the new domain's images."""

    name = "lwf"
    paper = "Li and Hoiem, Learning without Forgetting, ECCV 2016"
    loss_names = ("distillation",)
    teacher_mode = "batch"
    idle_on_first_domain = True

    weight: float = option(1.0, "of the distillation loss", published=True, ge=0)
    temperature: float = option(2.0, "of both softmaxes", published=True, gt=0)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        if step.teacher is None:
            return {}
        loss = distillation(step.output.logits, step.teacher.logits, self.temperature)
        return {"distillation": self.weight * loss}
