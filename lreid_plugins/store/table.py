"""The one table of features: vectors, with each row's labels and the model's fingerprint.

A user's file is NumPy's .npz. A run keeps its own tables as safetensors, with numbers as labels.
"""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError
from lreid_plugins._utils.files import atomic, check_version
from lreid_plugins.store.arrays import FORMAT, read_arrays, write_arrays

VECTORS = ("features", "descriptors")
LABELS = ("paths", "persons", "cameras", "recordings", "tracklets")
"""Text, which is empty where a row's is unknown."""


@dataclass(frozen=True)
class FeatureTable:
    features: NDArray[Any] | None
    descriptors: NDArray[Any] | None = None
    """Where a model has a metric, they outlast its features."""
    labels: dict[str, NDArray[Any]] = field(default_factory=dict)
    fingerprint: str | None = None

    @property
    def lasting(self) -> NDArray[Any]:
        """The vectors that can be carried to a later model."""
        vectors = self.features if self.descriptors is None else self.descriptors
        assert vectors is not None
        return vectors

    def __len__(self) -> int:
        return len(self.lasting)

    def label(self, name: str, row: int) -> str | None:
        return str(self.labels[name][row]) or None if name in self.labels else None

    def write(self, path: Path) -> None:
        vectors = {name: getattr(self, name) for name in VECTORS}
        arrays = self.labels | {name: v for name, v in vectors.items() if v is not None}
        if path.suffix == ".safetensors":
            write_arrays(path, **arrays)
            return
        with atomic(path) as file:
            content: dict[str, Any] = {**arrays, "fingerprint": self.fingerprint, "format": FORMAT}
            np.savez(file, **content)

    @classmethod
    def read(cls, path: Path) -> Self:
        """A bare .npy file is features alone."""
        arrays = read_arrays(path) if path.suffix == ".safetensors" else _read_numpy(path)
        vectors = [arrays[name] for name in VECTORS if name in arrays]
        if not vectors or any(v.ndim != 2 or v.dtype.kind != "f" or not v.size for v in vectors):
            raise UserError(f"{path} has no `features` of N × D floats. Write it with `embed`.")
        if len({len(arrays[name]) for name in (*VECTORS, *LABELS) if name in arrays}) > 1:
            raise UserError(f"The arrays of {path} differ in length. Join all of them alike.")
        # Files that were joined have a fingerprint each.
        models = np.unique(arrays.pop("fingerprint", np.array([]))).tolist()
        if len(models) > 1:
            raise UserError(f"{path} mixes several models' features. Upgrade each before joining.")
        features, descriptors = (arrays.pop(name, None) for name in VECTORS)
        return cls(features, descriptors, arrays, str(models[0]) if models else None)


def _read_numpy(path: Path) -> dict[str, NDArray[Any]]:
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = {"features": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        version = int(np.max(arrays.pop("format", FORMAT)))
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is missing, or no NumPy file of plain arrays.") from error
    check_version(path, {"format": version}, "format", FORMAT)
    return arrays
