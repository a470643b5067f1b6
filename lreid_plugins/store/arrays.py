"""Named arrays as a safetensors file with a format number."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from lreid_plugins._utils import UserError, write_bytes
from lreid_plugins._utils.files import check_version

FORMAT = 1


def write_arrays(path: Path, **arrays: NDArray[Any]) -> None:
    stored = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_bytes(path, save(stored | {"format": np.array([FORMAT])}))


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        arrays = load_file(path)
        version = int(arrays.pop("format")[0])
    except (OSError, SafetensorError, KeyError) as error:
        raise UserError(f"{path} is missing or damaged.") from error
    check_version(path, {"format": version}, "format", FORMAT)
    return arrays
