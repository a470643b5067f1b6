"""Checkpoint files: tensors and plain data, written atomically, opened without running code."""

import io
import zipfile
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lreid_plugins._utils import UserError
from lreid_plugins._utils.files import atomic, check_version

FORMAT = 1
PLAIN = (type(None), bool, int, float, str, bytes)


def map_tensors(value: Any, change: Callable[[Tensor], Any], where: str) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in PLAIN:
        return value
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, change, where) for item in value)
    if isinstance(value, dict) and all(type(key) in PLAIN for key in value):
        # A copy keeps the version notes that a module's state dict carries as an attribute.
        mapped = copy(value) if hasattr(value, "_metadata") else {}
        mapped.update({k: map_tensors(v, change, f"{where}.{k}") for k, v in value.items()})
        return mapped
    raise UserError(
        f"{where} is a {type(value).__name__}, which cannot be saved safely. Keep state as "
        "modules, tensors, numbers, text, lists and dicts, or write state_dict()."
    )


def snapshot(state: Any, where: str) -> Any:
    """A copy on the CPU that later training does not change."""
    return map_tensors(state, lambda tensor: tensor.detach().to("cpu", copy=True), where)


def to_device(state: Any, device: torch.device) -> Any:
    return map_tensors(state, lambda tensor: tensor.to(device, copy=True), "state")


def without_images(state: Any) -> Any:
    """With every batch of uint8 images emptied."""

    def emptied(tensor: Tensor) -> Tensor:
        return tensor[:0].clone() if tensor.dtype == torch.uint8 and tensor.ndim > 2 else tensor

    return map_tensors(state, emptied, "state")


def tensors_in(state: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(state, tensors.append, "state")
    return tensors


def size_in_bytes(state: Any) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(state))


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save({**state, "format": FORMAT}, buffer)
    with atomic(path) as file:
        file.write(buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"There is no checkpoint {path}.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not look at the checksums.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"{path} is damaged, or holds more than tensors and plain data "
            f"({type(error).__name__})."
        ) from error
    check_version(path, state, "format", FORMAT)
    return state
