"""A third-party package: a method and a metric. Install it with `pip install` on this folder."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import mse_loss

from lreid_plugins import MetricSpec, StrategyPlugin, TrainStep, hookimpl


@dataclass(eq=False)
class FeatureAnchor(StrategyPlugin):
    """Keep embeddings near those of the previous step's model."""

    name = "feature-anchor"
    weight: float = 1.0

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        if step.teacher is None:
            return {}
        return {"anchor": self.weight * mse_loss(step.output.embedding, step.teacher.embedding)}


@hookimpl
def lreid_strategies() -> list[type[StrategyPlugin]]:
    return [FeatureAnchor]


@hookimpl
def lreid_metrics() -> list[MetricSpec]:
    return [
        MetricSpec("rank3", "Share of queries matched in the top 3.", lambda r: r.scores.cmc[2])
    ]
