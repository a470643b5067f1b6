"""Choosing the device, and saying why a GPU cannot be used."""

import logging
import os
from functools import cache
from pathlib import Path

import torch

from lreid_plugins._utils import UserError

log = logging.getLogger(__name__)

UNSUPPORTED = "mps"
CHOICES = "Use auto, cpu, cuda or cuda:N."


def name_device(name: str | torch.device | None, distributed: bool = False) -> torch.device:
    """`auto` is the GPU if there is one. Each process of a distributed run takes its own.

    It starts no GPU context, which would hold memory in a process that only hands out work.
    """
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu":
            _warn_about_an_idle_gpu()
    if distributed and str(name) == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UserError(f"The device {str(name)!r} is not available here. {CHOICES}") from error
    if device.type == UNSUPPORTED:
        raise UserError(
            "Apple's GPU is not supported: it has no float64, and its copies that do not wait can "
            "give wrong values. Pass --device cpu."
        )
    cause = _obstacle(device.index or 0) if device.type == "cuda" else None
    if cause:
        raise UserError(f"The device {str(name)!r} is not available here: {cause}")
    return device


def resolve_device(name: str | torch.device | None, distributed: bool = False) -> torch.device:
    """As `name_device`. It is tried, and becomes the current one."""
    device = name_device(name, distributed)
    try:
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)  # Else whatever names no GPU would use the first.
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        advice = CHOICES
        if device.type == "cuda":
            advice = (
                f"torch {torch.__version__} says: {str(error).splitlines()[0]}. Free the GPU, "
                "install a torch that is built for it, or pass --device cpu."
            )
        raise UserError(f"The device {str(device)!r} is not available here. {advice}") from error
    return device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def best_precision(device: torch.device) -> str:
    """bf16 where the device has instructions for it, since emulating it is slower than fp32."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        # oneDNN's public check also says yes to CPUs that only emulate it.
        uses_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        is_native = uses_avx512 and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if is_native else "fp32"


def gains_from_winograd() -> bool:
    """With AVX2 it saves a quarter of an iteration. With AVX-512, direct convolutions win."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def _obstacle(index: int) -> str | None:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build."
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    note = "" if hidden is None else f" CUDA_VISIBLE_DEVICES is {hidden!r}."
    if not torch.cuda.is_available():
        try:
            torch.cuda.init()  # It fails with the driver's own reason.
        except (RuntimeError, AssertionError) as error:
            note = f" It says: {str(error).splitlines()[0]}{note}"
        return f"torch {torch.__version__} finds no GPU that it can use.{note}"
    count = torch.cuda.device_count()
    return f"the last GPU is cuda:{count - 1}.{note}" if index >= count else None


def _has_nvidia_card() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


@cache
def _warn_about_an_idle_gpu() -> None:
    if _has_nvidia_card() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        log.warning("This machine has a GPU, but the CPU is used: %s", _obstacle(0))
