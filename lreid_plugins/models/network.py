"""The re-identification model: backbone, pooling, BN necks and classifiers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins.config.settings import DataSettings, ModelSettings
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.models.stages import recording, stage_modules

Statistics = Literal["batch", "running"] | None
"""Which ones the necks use, without updating their own. None: as their mode says."""


class Passes(NamedTuple):
    """How backbones are called."""

    run: Callable[[nn.Module, Tensor], Tensor] = lambda backbone, images: backbone(images)
    whole: Callable[[Tensor, int], Tensor] | None = lambda rows, count: rows
    """From what a stage gave in this process to all `count` rows. None if it cannot be seen."""


PLAIN_PASSES = Passes()
_passes = ContextVar("passes", default=PLAIN_PASSES)


@contextmanager
def backbone_passes(passes: Passes) -> Iterator[None]:
    """Inside the block, every ReIDModel calls its backbone in this way.

    So the trainer's way of computing reaches teachers and methods' own copies, and no model
    carries it into a checkpoint or an export.
    """
    token = _passes.set(passes)
    try:
        yield
    finally:
        _passes.reset(token)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """In eval mode, after which each of its modules is as it was."""
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


@dataclass(frozen=True)
class ModelOutput:
    """Everything that one pass computes."""

    feature_map: Tensor
    """The backbone's output, B × C × H × W. A ViT's is its patch tokens."""
    pooled: Tensor
    """The pooled map, before any neck."""
    embedding: Tensor
    """The newest neck's output, which is the test feature."""
    logits: Tensor
    """A column for every training identity so far, oldest first."""
    _earlier_stages: Callable[[], list[Tensor]] = field(default=list, repr=False, compare=False)

    @cached_property
    def stages(self) -> tuple[Tensor, ...]:
        """Each stage's map, earliest first and with its gradient. The last is `feature_map`."""
        return (*self._earlier_stages(), self.feature_map)


def _through_neck(neck: nn.BatchNorm1d, pooled: Tensor, statistics: Statistics) -> Tensor:
    if statistics is None:
        return neck(pooled)
    kept = (None, None) if statistics == "batch" else (neck.running_mean, neck.running_var)
    return F.batch_norm(pooled, *kept, neck.weight, neck.bias, statistics == "batch", eps=neck.eps)


class Heads(nn.Module):
    """A bias-free classifier for each domain, behind one BN neck each or one for all.

    A growing head is kept in blocks, so no parameter ever changes its shape under an optimiser.
    """

    def __init__(self, width: int, shared_neck: bool) -> None:
        super().__init__()
        self.width, self.shared_neck = width, shared_neck
        # One list, so that new parameters come last, as Avalanche's online EWC assumes.
        self.blocks: Any = nn.ModuleList()
        self.domain_of: Tensor
        self.register_buffer("domain_of", torch.empty(0, dtype=torch.long), persistent=False)

    @property
    def necks(self) -> list[nn.BatchNorm1d]:
        return [block["neck"] for block in self.blocks if "neck" in block]

    @property
    def classifiers(self) -> list[nn.Linear]:
        return [block["classifier"] for block in self.blocks]

    @property
    def num_identities(self) -> int:
        return len(self.domain_of)

    def grow(self, identities: int) -> None:
        """Add a domain's classifier, and its neck unless all share one."""
        block = nn.ModuleDict()
        if not (self.shared_neck and self.blocks):
            block["neck"] = neck = nn.BatchNorm1d(self.width)
            neck.bias.requires_grad_(False)
        block["classifier"] = classifier = nn.Linear(self.width, identities, bias=False)
        nn.init.normal_(classifier.weight, std=0.001)
        added = self.domain_of.new_full((identities,), len(self.blocks))
        self.domain_of = torch.cat([self.domain_of, added])
        self.blocks.append(block.to(added.device).train(self.training))

    def embed(self, pooled: Tensor, statistics: Statistics = None) -> Tensor:
        """The newest neck's output."""
        return _through_neck(self.necks[-1], pooled, statistics) if self.blocks else pooled

    def forward(self, pooled: Tensor, statistics: Statistics = None) -> tuple[Tensor, Tensor]:
        """The embedding and the logits."""
        embedding, logits = pooled, [pooled[:, :0]]
        for block in self.blocks:
            if "neck" in block:
                embedding = _through_neck(block["neck"], pooled, statistics)
            logits.append(block["classifier"](embedding))
        return embedding, torch.cat(logits, dim=1)

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Take the shape of the saved heads, so that a fresh model can load any step."""
        sizes: list[int] = []
        while (key := f"{prefix}blocks.{len(sizes)}.classifier.weight") in state_dict:
            sizes.append(len(state_dict[key]))
        if sizes != [classifier.out_features for classifier in self.classifiers]:
            del self.blocks[:]
            self.domain_of = self.domain_of[:0]
            with torch.random.fork_rng(devices=[]):
                for size in sizes:
                    self.grow(size)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _current_passes() -> Passes:
    if torch.compiler.is_dynamo_compiling():
        return Passes(whole=None)
    return PLAIN_PASSES if torch.compiler.is_compiling() else _passes.get()


def gem(feature_map: Tensor) -> Tensor:
    """Generalised-mean pooling with p = 3, from a B × C × H × W `feature_map` to B × C."""
    return feature_map.clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3)


def _map_and_token(backbone: Any, features: Any) -> tuple[Tensor, Tensor | None]:
    """A backbone's output as a map, and its class token if it has one."""
    dimensions = features.ndim if isinstance(features, Tensor) else 0
    if dimensions == 3 and (grid := getattr(backbone, "grid", None)):
        others = features.shape[1] - grid[0] * grid[1]
        return features[:, others:].mT.unflatten(2, grid), features[:, 0] if others else None
    if dimensions not in (2, 4):
        raise UserError("A backbone must return one tensor: B × C × H × W, or B × C.")
    return features[:, :, None, None] if dimensions == 2 else features, None


class ReIDModel(nn.Module):
    """Takes normalised images, or raw uint8 ones.

    `model(x)` gives logits in both modes, because Avalanche's criterion, EWC and MAS need them.
    `outputs(x)` gives the whole record and `embed(x)` the test feature.
    """

    def __init__(
        self,
        backbone: nn.Module,
        width: int,
        pooling: str,
        heads: str,
        test_feature: str = "embedding",
    ) -> None:
        super().__init__()
        self.test_feature = test_feature
        self.backbone = backbone
        self.width = width
        self.pooling = pooling
        self.heads = Heads(width, shared_neck=heads == "growing")
        self.pool: nn.Module | None = None
        """A method may set a module here, from the feature map to `width` values."""
        self.image_size = DataSettings().image_size
        """The trainer sets it to its own."""
        self.built_with: ModelSettings | None = None
        """What builds it again, if its backbone has a name."""

    @property
    def num_identities(self) -> int:
        return self.heads.num_identities

    def feature_map_shape(self) -> tuple[int, int, int]:
        """Channels, rows and columns, for images of `image_size`."""
        _, channels, rows, columns = probe(self.backbone, self.image_size)[0].shape
        return channels, rows, columns

    def outputs(self, images: Tensor) -> ModelOutput:
        whole = _current_passes().whole
        # Hooks would make torch.compile begin again at every pass.
        with recording(stage_modules(self.backbone)[:-1] if whole else []) as recorded:
            feature_map, token = self._features(images)
        earlier = partial(self._earlier_stages, recorded, whole, images.shape[0])
        # Mixed precision ends with the backbone: heads and losses always work in float32.
        with torch.autocast(images.device.type, enabled=False):
            pooled = self._pool(feature_map, token)
            embedding, logits = self.heads(pooled)
            return ModelOutput(feature_map, pooled, embedding, logits, earlier)

    def first_stages(self, images: Tensor, count: int) -> tuple[Tensor, ...]:
        """As `outputs(images).stages[:count]`, without the work of the later ones."""
        modules = stage_modules(self.backbone)
        # Tracing cannot be left half-way, and drops the unused stages itself.
        if len(modules) <= count or torch.compiler.is_compiling():
            return self.outputs(images).stages[:count]
        with recording(modules[:count], then_stop=True) as recorded:
            self._features(images)
        return tuple(self._earlier_stages(recorded, _current_passes().whole, images.shape[0]))

    def embed(self, images: Tensor) -> Tensor:
        pooled = self._pool(*self._features(images))
        return pooled if self.test_feature == "pooled" else self.heads.embed(pooled)

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(images).logits

    def _features(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if images.dtype == torch.uint8:
            images = normalise(images)
        return _map_and_token(self.backbone, _current_passes().run(self.backbone, images).float())

    def _earlier_stages(self, recorded: Sequence[Any], whole: Any, count: int) -> list[Tensor]:
        if whole is None:
            raise UserError("A compiled backbone hides its stages. Set train.compile=false.")
        arranged = getattr(self.backbone, "channels_first", lambda features: features)
        maps = (arranged(whole(own, count)).float() for own in recorded if isinstance(own, Tensor))
        return [_map_and_token(self.backbone, features)[0] for features in maps]

    def _pool(self, feature_map: Tensor, token: Tensor | None) -> Tensor:
        if self.pool is not None:
            return self.pool(feature_map)
        if self.pooling == "token" and token is not None:
            return token
        if self.pooling == "gem":
            return gem(feature_map)
        return feature_map.mean((2, 3))


class Embedding(nn.Module):
    """The default module from images to test features."""

    def __init__(self, model: ReIDModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.embed(images)


@torch.no_grad()
def probe(backbone: nn.Module, image_size: tuple[int, int]) -> tuple[Tensor, Tensor | None]:
    """A blank image's map and class token, since torchreid's `feature_dim` cannot be trusted."""
    device = next(backbone.parameters(), torch.empty(0)).device
    with evaluating(backbone):
        return _map_and_token(backbone, backbone(torch.zeros(1, 3, *image_size, device=device)))
