"""A user's own file of features: NumPy's .npz, with the fingerprint of the model that made it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError
from lreid_plugins._utils.files import atomic, check_version

FORMAT = 1


def write_feature_file(path: Path, arrays: Mapping[str, NDArray[Any]], fingerprint: str) -> None:
    with atomic(path) as file:
        content: dict[str, Any] = {**arrays, "fingerprint": fingerprint, "format": FORMAT}
        np.savez(file, **content)


def read_feature_file(path: Path) -> dict[str, NDArray[Any]]:
    """A bare .npy file is features alone."""
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = {"features": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        version = int(arrays.pop("format", FORMAT))
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is missing, or no NumPy file of plain arrays.") from error
    check_version(path, {"format": version}, "format", FORMAT)
    features = arrays.get("features", np.empty(0))
    if features.ndim != 2 or features.dtype.kind != "f" or not features.size:
        raise UserError(f"{path} has no `features` of N × D floats. Write it with `embed`.")
    return arrays
