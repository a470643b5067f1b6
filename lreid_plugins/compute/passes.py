"""How a pass through the backbone is computed. None of it changes more than the rounding."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins.compute.allocator import keep_small_blocks, keeping_all_blocks
from lreid_plugins.compute.devices import best_precision, gains_from_winograd
from lreid_plugins.compute.folding import for_bfloat16
from lreid_plugins.compute.onnx_engine import Engines
from lreid_plugins.compute.ranks import Ranks
from lreid_plugins.compute.small_maps import SmallMaps
from lreid_plugins.compute.split_batch import gathered, own_share, shared_out
from lreid_plugins.compute.winograd import Winograd
from lreid_plugins.config.settings import TrainSettings
from lreid_plugins.models.backbone import Maps, stages_of
from lreid_plugins.models.network import Passes, backbone_passes

PIXELS_AT_ONCE = 8 * 256 * 128


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN's convolutions round float32 to ten bits by default."""
    cudnn: Any = torch.backends.cudnn
    owners = getattr(cudnn, "conv", cudnn), torch.backends.cuda.matmul
    # torch 2.9 brought new switches, and refuses a mix of them with the old ones.
    name, off = ("fp32_precision", "ieee") if hasattr(cudnn, "conv") else ("allow_tf32", False)
    before = [getattr(owner, name) for owner in owners]
    try:
        for owner in owners:
            setattr(owner, name, off)
        yield
    finally:
        for owner, value in zip(owners, before, strict=True):
            setattr(owner, name, value)


def check_can_share(settings: TrainSettings, ranks: Ranks) -> None:
    if ranks.count > 1 and settings.compile:
        raise UserError(
            "A compiled backbone's BatchNorm would see only its own process's images. "
            "Use one process, or set train.compile=false."
        )
    if ranks.count > settings.batch_size:
        raise UserError(
            f"{ranks.count} processes cannot share a batch of {settings.batch_size} images. "
            "Start fewer, or raise train.identities_per_batch."
        )


class Compute:
    def __init__(
        self,
        settings: TrainSettings,
        device: torch.device,
        ranks: Ranks,
        engines: Engines | None,
        embeds_in_bf16: bool = False,
        frozen: bool = False,
    ) -> None:
        """`frozen` promises that no weights change, so that they are prepared only once."""
        self._frozen = frozen
        self._folded: dict[tuple[nn.Module, int | None], nn.Module] = {}
        self.engines, self._embeds_in_bf16 = engines, embeds_in_bf16
        check_can_share(settings, ranks)
        self.settings, self.device, self.ranks = settings, device, ranks
        precision = best_precision(device) if settings.precision == "auto" else settings.precision
        self._bf16 = precision == "bf16"
        self._compiled: Callable[..., Maps] | None = None
        if settings.compile:
            # A fast GPU waits for the host to launch each kernel, unless they form a CUDA graph.
            mode = "reduce-overhead" if device.type == "cuda" else None
            self._compiled = torch.compile(stages_of, dynamic=False, mode=mode)
        if device.type == "cpu":
            keep_small_blocks()
        if settings.deterministic:  # cuBLAS reads this once, at its first product.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

    @contextmanager
    def training(self) -> Iterator[None]:
        """For the passes of an iteration."""
        shared = Passes(self._shared, partial(gathered, self.ranks))
        with (
            torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16),
            backbone_passes(Passes(self._compiled) if self._compiled else shared),
        ):
            yield

    @torch.no_grad()
    def embed(self, embedder: nn.Module, images: Tensor) -> Tensor:
        """In float32 unless asked, so that scores do not depend on the training's precision."""
        if self.engines and images.is_cpu:
            return shared_out(self.ranks, partial(self.engines, embedder), images)
        with (
            backbone_passes(Passes(self._in_bf16 if self._embeds_in_bf16 else self._eager)),
            nullcontext() if images.is_cpu else without_tf32(),
        ):
            pieces = [shared_out(self.ranks, embedder, piece) for piece in self._pieces(images)]
        return torch.cat(pieces)

    def _pieces(self, images: Tensor) -> Sequence[Tensor]:
        """Outside a trainer, activations must stay small enough for the allocator to keep them."""
        if not (self._frozen and images.is_cpu):
            return [images]
        pixels = PIXELS_AT_ONCE * (2 if self._embeds_in_bf16 else 1)
        return images.split(max(1, pixels // images[0, 0].numel()))

    @contextmanager
    def algorithms(self) -> Iterator[None]:
        """The fastest of cuDNN's algorithms, or only ones that repeat, and a CPU's memory kept.

        The choices are put back afterwards.
        """
        cudnn, repeat = torch.backends.cudnn, self.settings.deterministic
        benchmark, strict = cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
        switch = repeat and not strict
        cudnn.benchmark = not (repeat or strict)
        if switch:
            torch.use_deterministic_algorithms(True)
        try:
            with keeping_all_blocks() if self.device.type == "cpu" else nullcontext():
                yield
        finally:
            cudnn.benchmark = benchmark
            if switch:
                torch.use_deterministic_algorithms(False)

    def _shared(self, backbone: nn.Module, images: Tensor, depth: int | None) -> Maps:
        return own_share(self.ranks, partial(self._eager, backbone, depth=depth), images)

    def _in_bf16(self, backbone: nn.Module, images: Tensor, depth: int | None) -> Maps:
        if self._frozen:
            if (backbone, depth) not in self._folded:
                self._folded[backbone, depth] = for_bfloat16(backbone, images[:1], depth)
            backbone = self._folded[backbone, depth]
        with torch.autocast(self.device.type, torch.bfloat16):
            return self._eager(backbone, images, depth)

    def _eager(self, backbone: nn.Module, images: Tensor, depth: int | None) -> Maps:
        with self._kernels():
            return stages_of(backbone, images, depth)

    def _kernels(self) -> AbstractContextManager[Any]:
        if self.device.type != "cpu":
            return nullcontext()
        if torch.is_autocast_enabled("cpu"):
            return SmallMaps()
        return Winograd() if self.settings.winograd and gains_from_winograd() else nullcontext()
