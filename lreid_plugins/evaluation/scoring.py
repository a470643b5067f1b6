"""From a domain's test features to its cell of the score matrix."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lreid_plugins.data.domain import Domain
from lreid_plugins.errors import UserError
from lreid_plugins.evaluation.retrieval import RetrievalScores, evaluate_retrieval
from lreid_plugins.specs import MetricSpec

RANKS = (1, 5, 10, 20)


@dataclass(frozen=True, eq=False)
class Retrieval:
    """What a metric is computed from. The queries come first, then the gallery."""

    features: NDArray[np.float32]
    identities: NDArray[np.int64]
    views: NDArray[np.int64]
    """The camera or, without cameras, the tracklet or the image itself."""
    queries: int
    distance: str

    @cached_property
    def scores(self) -> RetrievalScores:
        sides = (np.split(a, [self.queries]) for a in (self.features, self.identities, self.views))
        (query, gallery), ids, views = sides
        return evaluate_retrieval(query, gallery, ids[0], ids[1], views[0], views[1], self.distance)


def numbered(values: Iterable[Hashable]) -> NDArray[np.int64]:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.int64)


def domain_retrieval(domain: Domain, features: NDArray[np.float32], distance: str) -> Retrieval:
    identities = numbered(record.identity for record in domain.test)
    views = numbered(record.view for record in domain.test)
    return Retrieval(features, identities, views, len(domain.query), distance)


def pool(parts: Sequence[Retrieval]) -> Retrieval:
    """All the queries against all the galleries, with each domain's identities kept apart."""

    def joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        halves = [np.split(a, [part.queries]) for a, part in zip(arrays, parts, strict=True)]
        return np.concatenate([half[side] for side in (0, 1) for half in halves])

    return Retrieval(
        joined([part.features for part in parts]),
        joined([part.identities * len(parts) + index for index, part in enumerate(parts)]),
        joined([part.views for part in parts]),
        sum(part.queries for part in parts),
        parts[0].distance,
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
