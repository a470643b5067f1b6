"""A metric in closed form, from each domain's scatter between and within people."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lreid_plugins import (
    AffineMap,
    Metric,
    ReIDModel,
    ReIDStrategy,
    StageDescriptor,
    StrategyPlugin,
    TwoParts,
    UserError,
    option,
)
from lreid_plugins.strategies.scatter.gathering import (
    Gatherer,
    Moments,
    TrackGatherer,
    fit_drift,
    some_of_each,
)
from lreid_plugins.strategies.scatter.statistics import Carrier, Entry, Statistics, pooled

LEAST_VARIANCE = 1e-8
"""Within people, summed over a descriptor whose stages have unit length."""


@dataclass(eq=False)
class Scatter(StrategyPlugin):
    """Learn a site in one pass: keep its covariances, and solve for the metric. No gradient."""

    name = "scatter"
    paper = "This project's own, after KISSME, XQDA and analytic continual learning"
    replaces = ("readout",)
    per_domain_state = "domains"
    _unsaved = frozenset({"_carrier"})
    """Attributes that are made again when they are needed."""

    width: int = option(96, "of the test feature", published=False, ge=1)
    shrinkage: float = option(
        1.0,
        "added to the within-person variances, as a share of their mean",
        published=False,
        ge=1e-3,
    )
    emphasis: float = option(
        0.25, "power of its variance by which a direction is scaled", published=False, ge=0, le=1
    )
    stiffness: float = option(
        1.0,
        "in a stack: pull of the map of the network's drift towards none",
        published=False,
        gt=0,
    )
    focus: float = option(
        1.5,
        "on the middle columns of each stripe; 0: all count alike",
        published=False,
        fixed=True,
        ge=0,
        le=8,
    )
    diagonal: float = option(
        0.9,
        "the part of the shrinkage that follows each variance, not their mean",
        published=False,
        ge=0,
        le=0.9,
    )
    channels: Literal["averaged", "fitted"] = option(
        "averaged",
        "of a wide stage; fitted to the first site scores better, and outlasts its purge",
        published=False,
        fixed=True,
    )

    def setup(self, model: ReIDModel) -> None:
        self.channel_maps: dict[int, Tensor] = {}
        self.domains: dict[str, Entry] = {}
        self.metric: tuple[Tensor, Tensor] | None = None
        """None until it is used: see `_solved`."""

    def state_dict(self) -> dict[str, Any]:
        """With the metric, so that a step's model can be used without the domains' statistics."""
        self._solved()
        state = super().state_dict()
        return {name: value for name, value in state.items() if name not in self._unsaved}

    def first_domain_methods(self) -> list[StrategyPlugin]:
        return []

    def embedder(self, model: ReIDModel) -> nn.Module:
        metric = self._solved()
        readout = self._metric_module(*metric) if metric else nn.Identity()
        return TwoParts(self._descriptor(model), readout)

    def upgrade_map(self) -> nn.Module:
        newest = next(reversed(self.domains.values()))
        if "change" not in newest:
            return nn.Identity()
        change = newest["change"].float()
        return AffineMap(change + torch.eye(len(change), device=change.device), newest["shift"])

    def before_train_dataset_adaptation(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        labels = self.current_domain.labels
        people = len(labels.unique())
        if people in (1, len(labels)):
            lack = "only one person" if people == 1 else "only one image of each person"
            raise UserError(
                f"{self.name} learns how people differ and how each one varies, and "
                f"{self.current_domain.name!r} has {lack} to train on. Add more, or use it as "
                "unseen."
            )

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        domain = self.current_domain
        self._fit_channels()
        previous = domain.previous_model
        drifted = previous is not None and not _alike(previous.backbone, domain.model.backbone)
        gatherer, old, across = self._gatherer(), Moments(), Moments()
        for chosen in gatherer.chunks():
            descriptors = domain.features(self._descriptor(domain.model), chosen)
            gatherer.add(descriptors, chosen)
            if previous is not None and drifted:
                before = domain.features(self._descriptor(previous), chosen)
                old.add(before, before)
                across.add(before, descriptors)
        statistics = self._checked(gatherer.finish())
        drift = fit_drift(old, across, self.stiffness) if drifted else {}
        self.domains[domain.name] = statistics.packed() | drift
        self.metric = None

    def forget_domain(self, name: str) -> None:
        """The drift stays, as the weights do: earlier domains are carried through it."""
        self.domains[name] = {
            k: v for k, v in self.domains[name].items() if k not in Statistics._fields
        }
        self.metric = None

    def _descriptor(self, model: ReIDModel) -> StageDescriptor:
        return StageDescriptor(model, self.focus, self.channel_maps)

    def _fit_channels(self) -> None:
        """Only once, since all domains' statistics must be of one descriptor."""
        if self.channels == "averaged" or self.domains or self.channel_maps:
            return
        domain = self.current_domain
        chosen = some_of_each(domain.labels)
        features = partial(domain.features, indices=chosen)
        self.channel_maps = self._descriptor(domain.model).fit_channels(
            features, domain.labels[chosen]
        )

    def _gatherer(self) -> Gatherer:
        domain = self.current_domain
        if domain.is_track_site:
            return TrackGatherer(domain.labels, domain.tracklets, domain.cameras)
        return Gatherer(domain.labels)

    def _checked(self, statistics: Statistics) -> Statistics:
        if not statistics.within.trace() > LEAST_VARIANCE:
            raise UserError(
                f"In {self.current_domain.name!r}, each person's images all have the same "
                "features, or none that are finite. Check that they are not blank or copies, and "
                "check model.weights."
            )
        return statistics

    def _solved(self) -> tuple[Tensor, Tensor] | None:
        """The mean and the projection; None before the first domain."""
        if self.metric is None:
            known = self._carrier(self.domains)
            self.metric = self._solve(pooled(known)) if known else None
        return self.metric

    def _solve(self, statistics: Statistics) -> tuple[Tensor, Tensor]:
        return statistics.solved(self.shrinkage, self.width, self.emphasis, self.diagonal)

    def _metric_module(self, mean: Tensor, projection: Tensor) -> nn.Module:
        return Metric(mean, projection)

    @cached_property
    def _carrier(self) -> Carrier:
        return Carrier()


def _alike(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))
