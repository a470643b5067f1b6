"""Scatter's metric, with a network that is trained for it."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import (
    Metric,
    ModelOutput,
    ReIDModel,
    ReIDStrategy,
    StageDescriptor,
    StrategyPlugin,
    TrainStep,
    TwoMetrics,
    fuse,
    gem,
    option,
)
from lreid_plugins.losses import triplet
from lreid_plugins.strategies.parts import copy_of
from lreid_plugins.strategies.scatter import Scatter
from lreid_plugins.strategies.scatter.statistics import Statistics, pooled

TRAINING_WIDTH = 128
HEAD_WIDTH = 512
HEAD_TRIPLET = 1.5
TOKEN_WIDTH, STRIPES_WIDTH, STRIPES_WEIGHT = 256, 64, 1.0
"""Of a ViT's two metrics. They were chosen with benchmarks/tune_keel.py."""


def projected(descriptors: Tensor, projection: Tensor) -> Tensor:
    """Around the batch's own mean, since training moves the stored one."""
    return F.normalize((descriptors - descriptors.mean(0)) @ projection)


def whole_image(descriptor: StageDescriptor, output: ModelOutput) -> Tensor:
    """The descriptor's class token, or else its last stage as a whole, with values of about 1."""
    token = descriptor.token_of(output)
    whole = gem(output.stages[:3][-1]) if token is None else token
    return F.normalize(whole) * whole.shape[1] ** 0.5


class Head(nn.Module):
    """Tells one domain's people apart by the whole image, wherever in it they stand."""

    def __init__(self, channels: int, people: int) -> None:
        super().__init__()
        self.linear, self.neck = nn.Linear(channels, HEAD_WIDTH), nn.BatchNorm1d(HEAD_WIDTH)
        self.classifier = nn.Linear(HEAD_WIDTH, people, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def forward(self, features: Tensor, people: Tensor) -> Tensor:
        unit = F.normalize(self.linear(features))
        identity = F.cross_entropy(self.classifier(self.neck(unit)), people, label_smoothing=0.1)
        return identity + HEAD_TRIPLET * triplet(unit, people, margin=None)


@dataclass(eq=False)
class Keel(Scatter):
    """Solve the metric, train the network through it, fuse by the domain's size, solve again."""

    name = "keel"
    paper = "This project's own"
    loss_names = ("centres", "head", "anchor")
    replaces = ("identity-loss", "readout")  # type: ignore[assignment]
    teacher_mode = "batch"

    scale: float = option(16.0, "of the cosines to the people's centres", published=False, gt=0)
    anchor: float = option(0.0, "weight of the drift in the earlier metric", published=False, ge=0)
    fusion: bool = option(True, "with the earlier weights, by the domains' sizes", published=False)
    head_weight: float = option(1.0, "of the head's losses", published=False, ge=0)
    training_shrinkage: float | None = option(
        0.3,
        "of the metric that it trains through, with no diagonal part; none: shrinkage",
        published=False,
        ge=1e-3,
    )
    channels: Literal["averaged", "fitted"] = option(
        "fitted",
        "of a wide stage: averaged, or fitted to the first site",
        published=False,
        fixed=True,
        absent="averaged",
    )
    token: bool = option(
        True,
        "on a ViT: the last class token joins the descriptor, and feeds the head",
        published=False,
        fixed=True,
        absent=False,
    )
    token_metric: bool = option(
        True,
        "the token and the stripes each get a metric, without width and emphasis",
        published=False,
        fixed=True,
        absent=False,
    )
    pretrained_share: float = option(
        0.35,
        "with the token: of the starting weights, which the first domain's are fused with",
        published=False,
        absent=0.0,
        ge=0,
        lt=1,
    )
    passes: float = option(
        3.0,
        "a later site gets more epochs, up to the first one's, to draw its images so often",
        published=False,
        absent=0.0,
        ge=0,
    )

    # A resumed domain copies the starting weights again as it begins.
    _unsaved = Scatter._unsaved | {"_pretrained"}
    token_values = 0
    """How many of the descriptor's last values have a metric of their own. A purge reads it."""

    def passes_wanted(self) -> float:
        return self.passes

    def setup(self, model: ReIDModel) -> None:
        super().setup(model)
        self.projection: nn.Parameter | None = None
        self.centres: nn.Parameter | None = None
        self.head: Head | None = None
        self.share = 1.0
        self._pretrained: dict[str, Tensor] | None = None
        descriptor = self._descriptor(model)
        self.stages_used = descriptor.depth
        self.token_values = descriptor.token_width if self.token_metric else 0

    def first_domain_methods(self) -> list[StrategyPlugin]:
        return [self]

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        """Training begins from the best closed-form metric, not from a random classifier."""
        self._fit_channels()
        domain, gatherer = self.current_domain, self._gatherer()
        if self._keeps_pretraining():
            self._pretrained = deepcopy(domain.model.backbone.state_dict())
        people = domain.labels - domain.labels.min()
        for place, chosen in enumerate(gatherer.chunks()):
            descriptors = domain.features(self._descriptor(domain.model), chosen)
            if not place:
                sums = descriptors.new_zeros(int(people.max()) + 1, descriptors.shape[1])
            sums.index_add_(0, people[chosen], descriptors)
            gatherer.add(descriptors, chosen)
        of_domain = self._checked(gatherer.finish())
        everyone = pooled([*self._carrier(self.domains), of_domain.packed()])
        self.share = float(of_domain.freedom.sqrt() / everyone.freedom.sqrt())
        shrinkage = self.training_shrinkage or self.shrinkage
        _, projection = everyone.solved(shrinkage, TRAINING_WIDTH, self.emphasis)
        # A parameter, so that several processes agree on it as they do on the weights.
        self.projection = nn.Parameter(projection, requires_grad=False)
        means = sums / people.bincount()[:, None]
        self.centres = nn.Parameter(F.normalize((means - of_domain.mean) @ self.projection))
        if self.head_weight:
            sample = (
                copy_of(domain.model).eval().outputs(domain.images(chosen[:1]), self.stages_used)
            )
            whole = whole_image(self._descriptor(domain.model), sample)
            self.head = Head(whole.shape[1], len(sums))

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        assert self.projection is not None and self.centres is not None
        descriptor = self._descriptor(self.current_domain.model)
        descriptors = descriptor.read(step.output)
        cosines = projected(descriptors, self.projection) @ F.normalize(self.centres).T
        people = step.labels - (self.current_domain.model.num_identities - len(self.centres))
        losses = {"centres": F.cross_entropy(self.scale * cosines, people)}
        if self.head is not None:
            whole = whole_image(descriptor, step.output)
            losses["head"] = self.head_weight * self.head(whole, people)
        metric = self._solved() if self.anchor else None
        if metric and step.teacher is not None:
            sides = descriptors, descriptor.read(step.teacher)
            now, before = (projected(side, metric[1]) for side in sides)
            losses["anchor"] = self.anchor * (now - before).square().sum(1).mean()
        return losses

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        domain = self.current_domain
        if self.fusion and domain.previous_model is not None:
            fuse(domain.model, domain.previous_model.state_dict(), self.share)
        if self._pretrained is not None:
            fuse(domain.model.backbone, self._pretrained, 1 - self.pretrained_share)
        self.projection = self.centres = self.head = self._pretrained = None
        super().after_training_exp(strategy, **kwargs)

    def _keeps_pretraining(self) -> bool:
        """A ViT loses on other cameras as it learns the first (Wortsman et al., CVPR 2022)."""
        domain = self.current_domain
        if domain.index or not domain.model.is_pretrained:
            return False
        has_token = bool(self._descriptor(domain.model).token_width)
        return has_token and self.fusion and self.pretrained_share > 0

    def _descriptor(self, model: ReIDModel) -> StageDescriptor:
        return StageDescriptor(model, self.focus, self.channel_maps, self.token)

    def _solve(self, statistics: Statistics) -> tuple[Tensor, Tensor]:
        """One narrow metric for both would keep only what the learned sites need of the token."""
        if not self.token_values:
            return super()._solve(statistics)
        stripes = statistics.part(slice(-self.token_values))
        token = statistics.part(slice(-self.token_values, None))
        _, of_stripes = stripes.solved(self.shrinkage, STRIPES_WIDTH, 0, self.diagonal)
        _, of_token = token.solved(self.shrinkage, TOKEN_WIDTH, 0)
        return statistics.mean.float(), torch.block_diag(of_stripes, of_token)

    def _metric_module(self, mean: Tensor, projection: Tensor) -> nn.Module:
        if not self.token_values:
            return super()._metric_module(mean, projection)
        rows, columns = -self.token_values, -min(self.token_values, TOKEN_WIDTH)
        stripes = Metric(mean[:rows].clone(), projection[:rows, :columns].clone())
        token = Metric(mean[rows:].clone(), projection[rows:, columns:].clone())
        return TwoMetrics(stripes, token, mean.new_tensor(STRIPES_WEIGHT))
