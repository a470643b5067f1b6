"""The re-identification model: backbone, pooling, BN necks and classifiers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins.config.settings import DataSettings, ModelSettings
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.models.backbone import Maps, stages_of

ModuleT = TypeVar("ModuleT", bound=nn.Module)
Statistics = Literal["batch", "running"] | None
"""Which ones the necks use, without updating their own. None: as their mode says."""


class Passes(NamedTuple):
    """How backbones are called."""

    run: Callable[[nn.Module, Tensor, int | None], Maps] = stages_of
    """It may give only this process's rows."""
    whole: Callable[[Tensor, int], Tensor] = lambda rows, count: rows
    """From this process's rows to all `count` of them."""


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


def channels_last(module: ModuleT) -> ModuleT:
    """Give `module` the layout of the faster convolutions. `to` would fail on five axes."""
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
    return module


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
    token: Tensor | None = None
    """A ViT's class token. CLIP's is followed by its projection."""
    _block_tokens: Callable[[], list[Tensor]] = field(default=list, repr=False, compare=False)

    @cached_property
    def stages(self) -> tuple[Tensor, ...]:
        """Each stage's map, earliest first and with its gradient. The last is `feature_map`."""
        return (*self._earlier_stages(), self.feature_map)

    @cached_property
    def block_tokens(self) -> tuple[Tensor, ...]:
        """CLIP's class token after each block, before the final norm. Otherwise it is empty."""
        return tuple(self._block_tokens())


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

    def clear(self) -> None:
        del self.blocks[:]
        self.domain_of = self.domain_of[:0]

    def keep_newest_neck(self) -> None:
        """Drop all that only training needs. One blank row stands for the classifiers."""
        necks = self.necks
        self.clear()
        if necks:
            device = self.domain_of.device
            blank = nn.utils.skip_init(nn.Linear, self.width, 1, bias=False, device=device)
            nn.init.zeros_(blank.weight)
            self.blocks.append(nn.ModuleDict({"neck": necks[-1], "classifier": blank}))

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
            self.clear()
            with torch.random.fork_rng(devices=[]):
                for size in sizes:
                    self.grow(size)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _current_passes() -> Passes:
    return PLAIN_PASSES if torch.compiler.is_compiling() else _passes.get()


def gem(feature_map: Tensor) -> Tensor:
    """Generalised-mean pooling with p = 3, from a B × C × H × W `feature_map` to B × C."""
    return feature_map.clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3)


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
        self.is_pretrained = False
        """Whether `model.weights` gave it its starting weights."""
        self.hub_weights: str | None = None
        """ID@COMMIT of its starting weights, if they came from a hub."""

    @property
    def num_identities(self) -> int:
        return self.heads.num_identities

    def feature_map_shape(self) -> tuple[int, int, int]:
        """Channels, rows and columns, for images of `image_size`."""
        _, channels, rows, columns = probe(self.backbone, self.image_size).stages[-1].shape
        return channels, rows, columns

    def outputs(self, images: Tensor, depth: int | None = None) -> ModelOutput:
        """With `depth`, only so many stages are run. No head fits those, so the logits are 0."""
        passes = _current_passes()
        maps = passes.run(
            self.backbone, normalise(images) if images.dtype == torch.uint8 else images, depth
        )

        def whole(rows: Tensor) -> Tensor:
            return passes.whole(rows, images.shape[0]).float()

        def earlier() -> list[Tensor]:
            return [whole(stage) for stage in maps.stages[:-1]]

        def block_tokens() -> list[Tensor]:
            return [whole(token) for token in maps.block_tokens]

        feature_map = whole(maps.stages[-1])
        token = None if maps.token is None else whole(maps.token)
        if depth is not None:
            pooled = feature_map.mean((2, 3))
            logits = pooled.new_zeros(pooled.shape[0], self.num_identities)
            return ModelOutput(feature_map, pooled, pooled, logits, earlier, token)
        # Mixed precision ends with the backbone: heads and losses always work in float32.
        with torch.autocast(images.device.type, enabled=False):
            pooled = self._pool(feature_map, token)
            embedding, logits = self.heads(pooled)
            return ModelOutput(feature_map, pooled, embedding, logits, earlier, token, block_tokens)

    def embed(self, images: Tensor) -> Tensor:
        output = self.outputs(images)
        return output.pooled if self.test_feature == "pooled" else output.embedding

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(images).logits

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

    def arguments(self) -> dict[str, Any]:
        return {"model": self.model}

    def trim(self) -> None:
        self.model.heads.keep_newest_neck()


@torch.no_grad()
def probe(backbone: nn.Module, image_size: tuple[int, int], depth: int | None = None) -> Maps:
    """Of a blank image, since torchreid's `feature_dim` cannot be trusted."""
    device = next(backbone.parameters(), torch.empty(0)).device
    with evaluating(backbone):
        return stages_of(backbone, torch.zeros(1, 3, *image_size, device=device), depth)
