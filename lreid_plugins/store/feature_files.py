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
        version = int(np.max(arrays.pop("format", FORMAT)))
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is missing, or no NumPy file of plain arrays.") from error
    check_version(path, {"format": version}, "format", FORMAT)
    vectors = [arrays[name] for name in ("features", "descriptors") if name in arrays]
    if not vectors or any(v.ndim != 2 or v.dtype.kind != "f" or not v.size for v in vectors):
        raise UserError(f"{path} has no `features` of N × D floats. Write it with `embed`.")
    rows = {len(arrays[name]) for name in ("features", "descriptors", "paths") if name in arrays}
    if len(rows) > 1:
        raise UserError(f"The arrays of {path} differ in length. Join all of them alike.")
    if "fingerprint" in arrays:  # Files that were joined have one each.
        models = np.unique(arrays["fingerprint"])
        if len(models) != 1:
            raise UserError(f"{path} mixes several models' features. Upgrade each before joining.")
        arrays["fingerprint"] = models.reshape(())
    return arrays
