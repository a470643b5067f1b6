"""Choosing the distance below which two images count as one person."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lreid_plugins._utils import UserError
from lreid_plugins.evaluation.retrieval import as_features, label_codes
from lreid_plugins.inference.embedder import pairwise_distances

MAX_IMAGES = 6000


@dataclass(frozen=True)
class Threshold:
    """Two images are the same person if their distance is below `distance`."""

    distance: float
    false_match_rate: float
    """Share of different-person pairs that pass, on the given data."""
    true_match_rate: float
    """Share of same-person pairs that pass."""


def pick_threshold(
    features: Any,
    identities: Any,
    false_match_rate: float,
    *,
    cameras: Any = None,
    distance: str = "cosine",
) -> Threshold:
    """The largest threshold that keeps to a false-match rate on labelled features.

    Args:
        features: a row for each image. Beyond 6,000, a fixed sample of them is used.
        identities: each image's person.
        false_match_rate: the share of different-person pairs that may pass.
        cameras: each image's camera. With them, same-person pairs from one camera are left out.
        distance: cosine or euclidean, as `Embedder.distance` has it.
    """
    if not 0 < false_match_rate < 1:
        raise UserError(f"false_match_rate={false_match_rate} must lie between 0 and 1.")
    vectors = as_features(features, "given")
    people = label_codes(identities, identities, "identities")[0]
    views = (
        np.arange(len(people)) if cameras is None else label_codes(cameras, cameras, "cameras")[0]
    )
    if not len(vectors) == len(people) == len(views):
        raise UserError("Give one identity, and one camera if any, for each feature.")
    chosen = np.sort(np.random.default_rng(0).permutation(len(people))[:MAX_IMAGES])
    sample, people, views = torch.from_numpy(vectors[chosen]), people[chosen], views[chosen]
    distances = pairwise_distances(sample, sample, distance).numpy()
    pairs = np.triu(np.ones_like(distances, dtype=bool), 1)
    same = people[:, None] == people
    impostors = distances[pairs & ~same]
    genuine = distances[pairs & same & (views[:, None] != views)]
    allowed = int(false_match_rate * len(impostors))
    if not allowed or not len(genuine):
        raise UserError(
            f"{len(impostors):,} different-person and {len(genuine):,} same-person pairs cannot "
            f"show a rate of {false_match_rate}. Give more labelled images, or a higher rate."
        )
    limit = np.partition(impostors, allowed)[allowed]
    return Threshold(
        float(limit), float((impostors < limit).mean()), float((genuine < limit).mean())
    )
