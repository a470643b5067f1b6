"""What all of a camera's images share, such as its background, says nothing of who is shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def subtract_camera_means(
    centred: NDArray[np.floating[Any]], cameras: NDArray[np.integer[Any]], usual_rows: int
) -> None:
    """In place. Each mean also counts `usual_rows` at 0, so a small camera keeps its people."""
    for camera in np.unique(cameras):
        members = np.flatnonzero(cameras == camera)
        centred[members] -= centred[members].sum(0) / (len(members) + usual_rows)
