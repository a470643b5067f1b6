"""Weight fusion after a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from lreid_plugins import StrategyPlugin, option


def fuse(new: nn.Module, old: Mapping[str, Tensor], share: float) -> None:
    """`new` becomes share·new + (1 − share)·old, BatchNorm's statistics included.

    What `old` lacks, such as the newest classifier, stays as it is.
    """
    for name, tensor in new.state_dict().items():
        if name in old and tensor.is_floating_point():
            tensor.lerp_(old[name], 1 - share)


@dataclass(eq=False)
class Fuse(StrategyPlugin):
    """After each later step, average the weights with those that the step began from."""

    name = "fuse"
    paper = "As in Xu et al., CVPR 2024 (dkp) and AAAI 2025 (dask)"
    idle_on_first_domain = True

    share: float | None = option(
        0.5, "of the new weights; none: 1/t at step t, a running mean", published=True, ge=0, le=1
    )

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        domain = self.current_domain
        if domain.previous_model is not None:
            share = 1 / (domain.index + 1) if self.share is None else self.share
            fuse(domain.model, domain.previous_model.state_dict(), share)
