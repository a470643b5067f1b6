"""Sequential fine-tuning, the lower reference."""

from dataclasses import dataclass

from torch import Tensor

from lreid_plugins import StrategyPlugin, TrainStep, option
from lreid_plugins.losses import triplet

AKA_BASELINE = "A baseline in Pu et al., CVPR 2021"


@dataclass(eq=False)
class SFT(StrategyPlugin):
    """Sequential fine-tuning: the identity loss alone, and nothing against forgetting."""

    name = "sft"
    paper = AKA_BASELINE
    idle_on_first_domain = True


@dataclass(eq=False)
class SFTTriplet(StrategyPlugin):
    """Sequential fine-tuning with a batch-hard triplet loss on the pooled feature."""

    name = "sft-t"
    paper = AKA_BASELINE
    loss_names = ("triplet",)

    weight: float = option(1.0, "of the triplet loss", published=True, ge=0)
    margin: float | None = option(0.3, "of its hinge; none: the soft triplet", published=True, ge=0)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        return {"triplet": self.weight * triplet(step.output.pooled, step.labels, self.margin)}
