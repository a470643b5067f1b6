"""A user's own file of features: NumPy's .npz, with the fingerprint of the model that made it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils.files import atomic

FORMAT = 1


def write_feature_file(path: Path, arrays: Mapping[str, NDArray[Any]], fingerprint: str) -> None:
    with atomic(path) as file:
        content: dict[str, Any] = {**arrays, "fingerprint": fingerprint, "format": FORMAT}
        np.savez(file, **content)
