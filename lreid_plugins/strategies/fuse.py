"""Weight fusion after a step."""

from dataclasses import dataclass
from typing import Any

from lreid_plugins import ReIDStrategy, StrategyPlugin, fuse, option


@dataclass(eq=False)
class Fuse(StrategyPlugin):
    """After each later step, average the weights with those that the step began from."""

    name = "fuse"
    paper = "As in Xu et al., CVPR 2024 (dkp) and AAAI 2025 (dask)"
    idle_on_first_domain = True

    share: float | None = option(
        0.5, "of the new weights; none: 1/t at step t, a running mean", published=True, ge=0, le=1
    )

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        domain = self.current_domain
        if domain.previous_model is not None:
            share = 1 / (domain.index + 1) if self.share is None else self.share
            fuse(domain.model, domain.previous_model.state_dict(), share)
