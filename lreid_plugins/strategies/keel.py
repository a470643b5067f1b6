"""Scatter's metric, with a network that is trained for it."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import ReIDModel, StageDescriptor, StrategyPlugin, TrainStep, fuse, option
from lreid_plugins.strategies.scatter import Scatter
from lreid_plugins.strategies.scatter.statistics import solve

TRAINING_WIDTH = 128


def projected(descriptors: Tensor, projection: Tensor) -> Tensor:
    """Around the batch's own mean, since training moves the stored one."""
    return F.normalize((descriptors - descriptors.mean(0)) @ projection)


@dataclass(eq=False)
class Keel(Scatter):
    """Solve the metric, train the network through it, fuse by the domain's size, solve again."""

    name = "keel"
    paper = "This project's own"
    loss_names = ("centres", "anchor")
    replaces = ("identity-loss", "readout")  # type: ignore[assignment]
    teacher_mode = "batch"

    scale: float = option(16.0, "of the cosines to the people's centres", published=False, gt=0)
    anchor: float = option(5.0, "weight of the drift in the earlier metric", published=False, ge=0)
    fusion: bool = option(True, "with the earlier weights, by the domains' sizes", published=False)

    def setup(self, model: ReIDModel) -> None:
        super().setup(model)
        self.projection: nn.Parameter | None = None
        self.centres: nn.Parameter | None = None
        self.share = 1.0

    def first_domain_methods(self) -> list[StrategyPlugin]:
        return [self]

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        """Training begins from the best closed-form metric, not from a random classifier."""
        domain, gatherer = self.current_domain, self._gatherer()
        people = domain.labels - domain.labels.min()
        for place, chosen in enumerate(gatherer.chunks()):
            descriptors = domain.features(StageDescriptor(domain.model), chosen)
            if not place:
                sums = descriptors.new_zeros(int(people.max()) + 1, descriptors.shape[1])
            sums.index_add_(0, people[chosen], descriptors)
            gatherer.add(descriptors, chosen)
        known = [*self._known(), own := self._checked(gatherer.finish())]
        self.share = float(own.freedom.sqrt() / sum(each.freedom.sqrt() for each in known))
        _, projection = solve(known, self.shrinkage, TRAINING_WIDTH, self.emphasis)
        # A parameter, so that several processes agree on it as they do on the weights.
        self.projection = nn.Parameter(projection, requires_grad=False)
        means = sums / people.bincount()[:, None]
        self.centres = nn.Parameter(F.normalize((means - own.mean) @ self.projection))

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        assert self.projection is not None and self.centres is not None
        descriptors = StageDescriptor.of(step.output.stages)
        cosines = projected(descriptors, self.projection) @ F.normalize(self.centres).T
        people = step.labels - (step.output.logits.shape[1] - len(self.centres))
        losses = {"centres": F.cross_entropy(self.scale * cosines, people)}
        if self.metric is not None and self.anchor and step.teacher is not None:
            sides = descriptors, StageDescriptor.of(step.teacher.stages)
            now, before = (projected(side, self.metric[1]) for side in sides)
            losses["anchor"] = self.anchor * (now - before).square().sum(1).mean()
        return losses

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        domain = self.current_domain
        if self.fusion and domain.previous_model is not None:
            fuse(domain.model, domain.previous_model.state_dict(), self.share)
        self.projection = self.centres = None
        super().after_training_exp(strategy, **kwargs)
