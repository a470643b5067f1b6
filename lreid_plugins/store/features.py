"""The test features that a run keeps: a bounded sample for reports, and each step's gallery."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from lreid_plugins._utils import UserError, shuffled, write_bytes
from lreid_plugins._utils.files import check_version
from lreid_plugins.evaluation.scoring import Retrieval

FORMAT = 1
SAMPLE_IMAGES = 400
SAMPLE_PER_PERSON = 8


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


def _compact(features: NDArray[Any]) -> NDArray[Any]:
    fits = max(features.max(), -features.min()) < np.finfo(np.float16).max
    return features.astype(np.float16) if fits else features


def write_sample(path: Path, retrieval: Retrieval) -> None:
    """The same people at every step and for every method, chosen without regard to scores."""
    chosen: list[int] = []
    for person in shuffled(set(retrieval.identities[: retrieval.queries].tolist()), "sample"):
        images = np.flatnonzero(retrieval.identities == person).tolist()
        chosen += shuffled(images, "sample")[:SAMPLE_PER_PERSON]
        if len(chosen) + SAMPLE_PER_PERSON > SAMPLE_IMAGES:
            break
    write_arrays(
        path,
        features=_compact(retrieval.features[chosen]),
        identities=retrieval.identities[chosen],
        views=retrieval.views[chosen],
    )


def write_gallery(path: Path, retrieval: Retrieval, described: Retrieval | None) -> None:
    """In the order of the stored split's gallery, which has the labels."""
    kinds = {"features": retrieval, "descriptors": described}
    write_arrays(path, **{k: _compact(v.features[v.queries :]) for k, v in kinds.items() if v})


def write_precisions(path: Path, retrieval: Retrieval) -> None:
    """Each query's AP and person, from which intervals over identities can be drawn."""
    people = retrieval.identities[: retrieval.queries]
    write_arrays(path, precisions=retrieval.scores.average_precisions, identities=people)
