"""From a domain's test features to its cell of the score matrix."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.record import CLOTHES, Record
from lreid_plugins.evaluation.camera_means import subtract_camera_means
from lreid_plugins.evaluation.retrieval import (
    Labels,
    RetrievalScores,
    as_features,
    ranking_rows,
    score_rows,
)
from lreid_plugins.plugins.specs import MetricSpec

RANKS = (1, 5, 10, 20)
USUAL_IMAGES = 10
"""A camera's mean counts so many more at the domain's, so that one with few keeps its people."""


@dataclass(frozen=True, eq=False)
class Retrieval:
    """What a metric is computed from. The queries come first, then the gallery."""

    features: NDArray[np.float32]
    identities: NDArray[np.int64]
    views: NDArray[np.int64]
    """The camera or, without cameras, the tracklet or the image itself."""
    queries: int
    distance: str
    cross_camera: bool | NDArray[np.bool_] = False
    """For all queries or for each: whether it is ranked against other cameras alone."""
    attributes: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)
    """A manifest's other columns. A tracklet has its first image's."""
    clothes: NDArray[np.int64] | None = None
    """Under the clothes rule."""
    centred_cameras: NDArray[np.int64] | None = None
    """Each row's camera, if each camera's mean is subtracted."""

    @cached_property
    def compared(self) -> NDArray[np.float32]:
        """The features as they are ranked."""
        if self.centred_cameras is None:
            return self.features
        return less_camera_means(self.features, self.centred_cameras, self.distance)

    @property
    def labels(self) -> Labels:
        ids, views = (np.split(values, [self.queries]) for values in (self.identities, self.views))
        clothes = None if self.clothes is None else np.split(self.clothes, [self.queries])
        return Labels(ids[0], ids[1], views[0], views[1], self.cross_camera, clothes)

    @cached_property
    def scores(self) -> RetrievalScores:
        query, gallery = np.split(self.compared, [self.queries])
        sides = as_features(query, "query"), as_features(gallery, "gallery")
        return score_rows(ranking_rows(*sides, self.distance), self.labels)


def less_camera_means(
    features: NDArray[np.float32], cameras: NDArray[np.int64], distance: str
) -> NDArray[np.float32]:
    if distance == "cosine":
        features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    centred = features - features.mean(0)
    subtract_camera_means(centred, cameras, USUAL_IMAGES)
    return centred


def numbered(values: Iterable[Hashable]) -> NDArray[np.int64]:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.int64)


def scored_items(domain: Domain, records: Sequence[Record]) -> NDArray[np.int64]:
    """For each record, the number of what is scored: its tracklet, or the image itself."""
    return numbered(
        r.labels if domain.by_tracklet and r.tracklet else n for n, r in enumerate(records)
    )


def domain_retrieval(
    domain: Domain, features: NDArray[np.float32], distance: str, camera_means: bool = False
) -> Retrieval:
    """`features` has a row for each of the domain's test images."""
    records, queries = domain.test, len(domain.query)
    if domain.by_tracklet:
        asking, found = (scored_items(domain, side) for side in (domain.query, domain.gallery))
        items = np.concatenate([asking, found + (queries := int(asking.max()) + 1)])
        _, firsts, frames = np.unique(items, return_index=True, return_counts=True)
        sums = np.zeros((len(firsts), features.shape[1]), np.float32)
        np.add.at(sums, items, features)
        sums /= frames[:, None]
        features, records = sums, tuple(records[n] for n in firsts)
    identities = numbered(record.identity for record in records)
    views = numbered(record.view for record in records)
    attributes = {
        name: np.array([domain.attribute(name, record) for record in records])
        for name in domain.attributes
    }
    clothes = numbered(attributes[CLOTHES]) if domain.clothes_rule else None
    cameras = numbered(record.camera for record in records) if camera_means else None
    return Retrieval(
        features,
        identities,
        views,
        queries,
        distance,
        domain.cross_camera,
        attributes,
        clothes,
        cameras,
    )


def pool(parts: Sequence[Retrieval]) -> Retrieval:
    """All the queries against all the galleries, with each domain's identities kept apart."""

    def joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        halves = [np.split(a, [part.queries]) for a, part in zip(arrays, parts, strict=True)]
        return np.concatenate([half[side] for side in (0, 1) for half in halves])

    def column(part: Retrieval, name: str) -> NDArray[np.str_]:
        return part.attributes.get(name, np.full(len(part.features), ""))

    names = dict.fromkeys(name for part in parts for name in part.attributes)
    # Where a domain has no clothes rule, no two of its images count as dressed alike.
    clothes = [np.arange(len(p.features)) if p.clothes is None else p.clothes for p in parts]
    return Retrieval(
        joined([part.compared for part in parts]),
        joined([part.identities * len(parts) + index for index, part in enumerate(parts)]),
        joined([part.views * len(parts) + index for index, part in enumerate(parts)]),
        sum(part.queries for part in parts),
        parts[0].distance,
        np.concatenate([np.broadcast_to(part.cross_camera, part.queries) for part in parts]),
        {name: joined([column(part, name) for part in parts]) for name in names},
        joined(clothes) if any(part.clothes is not None for part in parts) else None,
    )


def score_cell(retrieval: Retrieval, metrics: Sequence[MetricSpec]) -> dict[str, Any]:
    """Plain floats only: TensorBoard silently drops NumPy's."""
    cell: dict[str, Any] = {metric.name: float(metric.compute(retrieval)) for metric in metrics}
    for name, value in cell.items():
        if not np.isfinite(value):
            raise UserError(f"The metric {name!r} gave {value}. It must give a finite number.")
    scores = retrieval.scores
    return cell | {
        "cmc": [round(value, 6) for value in scores.cmc[: RANKS[-1]].tolist()],
        "queries": retrieval.queries,
        "skipped_queries": scores.skipped_queries,
    }


def _rank(rank: int, retrieval: Retrieval) -> float:
    return retrieval.scores.cmc[rank - 1]


METRICS = [
    MetricSpec("mAP", "Mean average precision, not interpolated.", lambda r: r.scores.mAP),
    *(
        MetricSpec(f"rank{k}", f"Share of queries with a match in the top {k}.", partial(_rank, k))
        for k in RANKS
    ),
    MetricSpec("mINP", "Mean precision at the last true match.", lambda r: r.scores.mINP),
]
