"""How a pass through the backbone is computed. None of it changes more than the rounding."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins.compute.onnx_engine import Engines
from lreid_plugins.compute.ranks import Ranks
from lreid_plugins.compute.split_batch import gathered, own_share, shared_out
from lreid_plugins.compute.winograd import Winograd
from lreid_plugins.config.settings import TrainSettings
from lreid_plugins.models.backbone import Maps, stages_of
from lreid_plugins.models.network import Passes, backbone_passes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@cache
def keep_freed_memory() -> None:
    """glibc would hand the activations' memory back after each iteration, and fault it in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 1 << 30)
        mallopt(M_MMAP_THRESHOLD, 32 << 20)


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
    ) -> None:
        self.engines, self._embeds_in_bf16 = engines, embeds_in_bf16
        check_can_share(settings, ranks)
        self.settings, self.device, self.ranks = settings, device, ranks
        native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        self._bf16 = settings.precision == "bf16" or (settings.precision == "auto" and native_bf16)
        self._compiled: Callable[..., Maps] | None = None
        if settings.compile:
            self._compiled = torch.compile(stages_of, dynamic=False)
        if device.type == "cpu":
            keep_freed_memory()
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
            return shared_out(self.ranks, embedder, images)

    @contextmanager
    def algorithms(self) -> Iterator[None]:
        """The fastest of cuDNN's algorithms, or only ones that repeat. The choice is put back."""
        cudnn, repeat = torch.backends.cudnn, self.settings.deterministic
        benchmark, strict = cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
        switch = repeat and not strict
        cudnn.benchmark = not (repeat or strict)
        if switch:
            torch.use_deterministic_algorithms(True)
        try:
            yield
        finally:
            cudnn.benchmark = benchmark
            if switch:
                torch.use_deterministic_algorithms(False)

    def _shared(self, backbone: nn.Module, images: Tensor, depth: int | None) -> Maps:
        return own_share(self.ranks, partial(self._eager, backbone, depth=depth), images)

    def _in_bf16(self, backbone: nn.Module, images: Tensor, depth: int | None) -> Maps:
        with torch.autocast(self.device.type, torch.bfloat16):
            return self._eager(backbone, images, depth)

    def _eager(self, backbone: nn.Module, images: Tensor, depth: int | None) -> Maps:
        wanted = self.settings.winograd and images.is_cpu
        kernels: AbstractContextManager[Any] = Winograd() if wanted else nullcontext()
        with kernels:
            return stages_of(backbone, images, depth)
