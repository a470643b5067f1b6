"""The test features that a run keeps: a bounded sample for reports, and each step's gallery."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError, shuffled
from lreid_plugins.evaluation.scoring import Retrieval
from lreid_plugins.store.arrays import read_arrays, write_arrays
from lreid_plugins.store.table import FeatureTable

SAMPLE_IMAGES = 400
SAMPLE_PER_PERSON = 8
MAX_DESCRIPTOR_BYTES = 256 << 20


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
    labels = {"identities": retrieval.identities[chosen], "views": retrieval.views[chosen]}
    FeatureTable(_compact(retrieval.compared[chosen]), labels=labels).write(path)


def write_gallery(path: Path, retrieval: Retrieval, described: Retrieval | None) -> None:
    """In the order of the stored split's gallery, which has the labels."""
    features = _compact(retrieval.features[retrieval.queries :])
    descriptors = _compact(described.features[described.queries :]) if described else None
    FeatureTable(features, descriptors).write(path)


def write_precisions(path: Path, retrieval: Retrieval) -> None:
    """Each query's AP and person, from which intervals over identities can be drawn."""
    people = retrieval.identities[: retrieval.queries]
    write_arrays(path, precisions=retrieval.scores.average_precisions, identities=people)


def write_descriptors(path: Path, key: str, descriptors: NDArray[Any]) -> None:
    """Unrounded, so that they give the scores of a fresh pass."""
    if descriptors.nbytes <= MAX_DESCRIPTOR_BYTES:
        write_arrays(path, **{key: descriptors})


def read_descriptors(path: Path, key: str) -> NDArray[Any] | None:
    """None unless they were written under this key. They can always be made again."""
    with suppress(UserError):
        return read_arrays(path).get(key)
    return None
