"""Choosing the distance below which two images count as one person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lreid_plugins._utils import PathLike, UserError
from lreid_plugins.evaluation.retrieval import as_features, label_codes
from lreid_plugins.inference.assessment import find_domain
from lreid_plugins.inference.embedder import ModelLike, as_embedder
from lreid_plugins.inference.nearest import pairwise_distances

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
        cameras: each image's camera. With them, only pairs from different cameras count.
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
    pairs = np.triu(views[:, None] != views, 1)
    same = people[:, None] == people
    impostors = distances[pairs & ~same]
    genuine = distances[pairs & same]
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


def find_threshold(
    model: ModelLike,
    domain: str,
    false_match_rate: float = 0.01,
    *,
    data_root: PathLike | None = None,
    moved: Sequence[str] = (),
) -> Threshold:
    """`pick_threshold` on a domain's test people, with their cameras or else their tracklets.

    Args:
        model: a run's folder, or an `Embedder` for another step or device.
        domain: one of the run's by name, or any other.
        false_match_rate: the share of different-person pairs that may pass.
        data_root: where the named data sets are now.
        moved: where own domains of the run are now, as NAME=PATH.
    """
    embedder = as_embedder(model)
    found = find_domain(embedder, domain, data_root, moved)
    records = list(dict.fromkeys(found.test))
    views = [str(r.view if r.camera is not None else (r.identity, r.view)) for r in records]
    features, people = embedder.embed_records(found, records), [r.identity for r in records]
    return pick_threshold(
        features, people, false_match_rate, cameras=views, distance=embedder.distance
    )
