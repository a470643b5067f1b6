"""Choosing the distance below which two images count as one person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import hypergeom

from lreid_plugins._utils import PathLike, UserError
from lreid_plugins.evaluation.distances import pairwise_distances
from lreid_plugins.evaluation.retrieval import as_features, label_codes
from lreid_plugins.inference.embedder import ModelLike, as_embedder
from lreid_plugins.inference.test_sets import find_domain

MAX_IMAGES = 6000


@dataclass(frozen=True)
class Threshold:
    """Two images are the same person if their distance is below `distance`."""

    distance: float
    false_match_rate: float
    """Share of different-person pairs that pass, on the given data."""
    true_match_rate: float
    """Share of same-person pairs that pass."""
    gallery_size: int
    gallery_false_match_rate: float
    """Share of strangers that pass for at least one of `gallery_size` images of other people."""
    across_cameras: bool
    """Whether only pairs from two cameras counted. Strangers in one camera pass more often."""
    fingerprint: str | None = None
    """Of the model. The threshold holds for no other, so pick it again after `extend`."""


def pick_threshold(
    features: Any,
    identities: Any,
    false_match_rate: float,
    *,
    cameras: Any = None,
    distance: str = "cosine",
    gallery_size: int | None = None,
) -> Threshold:
    """The largest threshold that keeps to a false-match rate on labelled features.

    Args:
        features: a row for each image. Beyond 6,000, a fixed sample of them is used.
        identities: each image's person.
        false_match_rate: the share of different-person pairs that may pass.
        cameras: each image's camera. With them, only pairs from different cameras count.
        distance: cosine or euclidean, as `Embedder.distance` has it.
        gallery_size: how many images a stranger will be compared with. Default: as many as here.
    """
    if not 0 < false_match_rate < 1:
        raise UserError(f"false_match_rate={false_match_rate} must lie between 0 and 1.")
    if gallery_size is not None and gallery_size < 1:
        raise UserError(f"gallery_size={gallery_size} must be at least 1.")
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
            f"show a rate of {false_match_rate}. Give more labelled images, or a higher rate. "
            "They must show people that the model was not trained on: label a later recording."
        )
    limit = np.partition(impostors, allowed)[allowed]
    strangers = (views[:, None] != views) & ~same
    met, passed = strangers.sum(1), (strangers & (distances < limit)).sum(1)
    size = gallery_size or int(np.median(met[met > 0]))
    return Threshold(
        distance=float(limit),
        false_match_rate=float((impostors < limit).mean()),
        true_match_rate=float((genuine < limit).mean()),
        gallery_size=size,
        gallery_false_match_rate=_matching_anyone(met, passed, size),
        across_cameras=cameras is not None,
    )


def _matching_anyone(met: NDArray[np.int64], passed: NDArray[np.int64], size: int) -> float:
    """The share of images that pass for any of `size` strangers, drawn from those that each met.

    Some people look like many and most like nobody, so this is far below 1 − (1 − rate)^size. A
    gallery larger than the data counts as several independent ones, which errs on the high side.
    """
    drawn = min(size, int(np.median(met[met > 0])))
    enough = met >= drawn
    none_passes = hypergeom.pmf(0, met[enough], passed[enough], drawn).mean()
    return float(1 - none_passes ** (size / drawn))


def find_threshold(
    model: ModelLike,
    domain: str,
    false_match_rate: float = 0.01,
    *,
    gallery_size: int | None = None,
    data_root: PathLike | None = None,
    moved: Sequence[str] = (),
) -> Threshold:
    """`pick_threshold` on those of a domain's test people that the model was not trained on.

    Args:
        model: a run's folder, or an `Embedder` for another step or device.
        domain: one of the run's by name, or any other.
        false_match_rate: the share of different-person pairs that may pass.
        gallery_size: how many images a stranger will be compared with. Default: as many as there.
        data_root: where the named data sets are now.
        moved: where own domains of the run are now, as NAME=PATH.
    """
    embedder = as_embedder(model)
    found = find_domain(embedder, domain, data_root, moved)
    records = list(dict.fromkeys(found.test))
    views = [str(r.view if r.camera is not None else (r.identity, r.view)) for r in records]
    features, people = embedder.embed_records(found, records), [r.identity for r in records]
    picked = pick_threshold(
        features,
        people,
        false_match_rate,
        cameras=views,
        distance=embedder.distance,
        gallery_size=gallery_size,
    )
    return replace(picked, across_cameras=found.has_cameras, fingerprint=embedder.fingerprint)
