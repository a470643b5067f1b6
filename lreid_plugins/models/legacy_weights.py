"""The file format of PyTorch before 1.6, which much of the field's published weights have.

The newest torch reads it only as a pickle that may run code. Here the pickle can build nothing but
containers and descriptions of tensors, and the tensors are made once it has ended.
"""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

MAGIC = 0x1950A86A20F9469CFC6C
DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
LEFT_OUT = {
    *("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype"),
    *("_codecs.encode", "torch.Size", "torch.device", "__builtin__.set", "builtins.set"),
}
"""What checkpoints hold beside their weights, such as a score."""


class _View(NamedTuple):
    key: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _Reader(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote bytes as text.
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set attributes on what it is given, so nothing of ours is shared with it."""
        if module == "torch" and name in DTYPES:
            return name
        if f"{module}.{name}" in LEFT_OUT:
            return type(name, (), dict.fromkeys(["__init__", "__setstate__"], lambda *_: None))
        match module, name:
            case "collections", "OrderedDict" | "Counter":
                return lambda *items: OrderedDict(*items)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *parts: _View(*parts[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
        raise pickle.UnpicklingError(f"{module}.{name} is not a tensor.")

    def persistent_load(self, pid: Any) -> str:
        _, kind, key, _, _, part_of_another = pid
        if part_of_another is not None:
            raise pickle.UnpicklingError("It was saved before PyTorch 0.4.")
        self.dtypes[key] = DTYPES[kind]
        return key


def is_legacy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == pickle.PROTO


def read_legacy(path: Path) -> Any:
    """Five pickles come first, and then each storage's length and values."""
    with path.open("rb") as file:
        if _Reader(file).load() != MAGIC:
            raise pickle.UnpicklingError("torch did not write it.")
        for _ in ("version", "system"):
            _Reader(file).load()
        reader = _Reader(file)
        content = reader.load()
        storages = {key: _storage(file, reader.dtypes[key]) for key in _Reader(file).load()}
    return _with_tensors(content, storages)


def _storage(file: BinaryIO, dtype: torch.dtype) -> Tensor:
    count = int.from_bytes(file.read(8), "little")
    values = bytearray(file.read(count * dtype.itemsize))
    if not count:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(values, dtype=dtype, count=count)


def _with_tensors(value: Any, storages: Mapping[str, Tensor]) -> Any:
    if isinstance(value, _View):
        return storages[value.key].as_strided(value.size, value.stride, value.offset)
    if isinstance(value, dict):
        return {key: _with_tensors(inner, storages) for key, inner in dict.items(value)}
    return value
