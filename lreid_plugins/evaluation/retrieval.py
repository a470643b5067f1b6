"""mAP, CMC and mINP from features, in bounded memory.

These need only the ranks of the true matches. So each row of distances is sorted by value, which
is several times faster than sorting its indices, and the matches are looked up in it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lreid_plugins._utils import UserError

CHUNK_ELEMENTS = 1 << 24
COUNTED_MATCHES = 3
MAX_RANK = 50
DISTANCES = ("cosine", "euclidean")


@dataclass(frozen=True, eq=False)
class RetrievalScores:
    """Fractions, averaged over the queries that have a match."""

    mAP: float
    cmc: NDArray[np.float64]
    """`cmc[k - 1]` is rank-k, also for a gallery of fewer than k images."""
    mINP: float
    skipped_queries: int
    """Queries without a match."""
    average_precisions: NDArray[np.float64]
    """One for each query; NaN where it was skipped."""


def evaluate_retrieval(
    query_features: Any,
    gallery_features: Any,
    query_ids: Any,
    gallery_ids: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
    distance: str = "cosine",
    *,
    max_rank: int = MAX_RANK,
    clothes: tuple[Any, Any] | None = None,
) -> RetrievalScores:
    """Score queries against a gallery. Takes tensors or arrays; ids and cameras may be text.

    Gallery images of the query's identity and camera are dropped first. Ties go by gallery order.

    Args:
        query_features: a row for each query.
        gallery_features: a row for each gallery image.
        query_ids: each query's person.
        gallery_ids: each gallery image's person.
        query_cameras: each query's camera. Without cameras, nothing is dropped.
        gallery_cameras: each gallery image's camera.
        distance: cosine or euclidean.
        max_rank: the length of the CMC curve.
        clothes: each query's, and each gallery image's. Then a match in the same ones is dropped.
    """
    query, gallery = as_features(query_features, "query"), as_features(gallery_features, "gallery")
    labels = Labels(query_ids, gallery_ids, query_cameras, gallery_cameras, clothes=clothes)
    if (len(labels.query_ids), len(labels.gallery_ids)) != (len(query), len(gallery)):
        raise UserError(
            f"There are {len(query)} query and {len(gallery)} gallery features, but "
            f"{len(labels.query_ids)} and {len(labels.gallery_ids)} ids. Give one id for each."
        )
    return score_rows(ranking_rows(query, gallery, distance), labels, max_rank)


def _as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)


def as_features(values: Any, side: str) -> NDArray[Any]:
    features = _as_array(values)
    if features.ndim != 2 or not features.size:
        raise UserError(
            f"The {side} features have the shape {features.shape}. Give a row for each image."
        )
    if features.dtype != np.float64:
        features = features.astype(np.float32, copy=False)
    if not (np.isfinite(features.min()) and np.isfinite(features.max())):
        bad = np.flatnonzero(~np.isfinite(features).all(1))
        raise UserError(
            f"{len(bad)} {side} features are not finite, the first in row {bad[0]}. "
            "The model has diverged; try a lower learning rate."
        )
    return features


def label_codes(query: Any, gallery: Any, what: str) -> tuple[NDArray[Any], NDArray[Any]]:
    first, second = _as_array(query), _as_array(gallery)
    if first.ndim != 1 or second.ndim != 1:
        raise UserError(f"Give the {what} as flat lists, with one entry for each image.")
    codes = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    return codes[: len(first)], codes[len(first) :]


class Labels:
    """Which gallery images are a query's true matches, and which are dropped."""

    def __init__(
        self,
        query_ids: Any,
        gallery_ids: Any,
        query_cameras: Any,
        gallery_cameras: Any,
        cross_camera: Any = False,
        clothes: Sequence[Any] | None = None,
    ) -> None:
        """`cross_camera`, for all queries or for each: drop its camera's strangers as well."""
        self.query_ids, self.gallery_ids = label_codes(query_ids, gallery_ids, "ids")
        if (query_cameras is None) != (gallery_cameras is None):
            raise UserError("Give cameras for both the queries and the gallery, or for neither.")
        if query_cameras is None:
            query_cameras = np.zeros_like(self.query_ids)
            gallery_cameras = np.ones_like(self.gallery_ids)
        self.cameras = label_codes(query_cameras, gallery_cameras, "cameras")
        if tuple(map(len, self.cameras)) != (len(self.query_ids), len(self.gallery_ids)):
            raise UserError("The ids and the cameras differ in length. Give one camera for each.")
        self.clothes = None if clothes is None else label_codes(clothes[0], clothes[1], "clothes")
        if self.clothes and tuple(map(len, self.clothes)) != tuple(map(len, self.cameras)):
            raise UserError("The ids and the clothes differ in length. Give clothes for each.")
        self._cross_camera = np.broadcast_to(cross_camera, len(self.query_ids))
        self._order = np.argsort(self.gallery_ids, kind="stable")
        in_order = self.gallery_ids[self._order]
        self._starts = np.searchsorted(in_order, self.query_ids, "left")
        self._ends = np.searchsorted(in_order, self.query_ids, "right")

    def matches_and_dropped(self, query: int) -> tuple[NDArray[Any], NDArray[Any]]:
        same_person = self._order[self._starts[query] : self._ends[query]]
        too_alike = self.cameras[1][same_person] == self.cameras[0][query]
        if self.clothes:
            too_alike |= self.clothes[1][same_person] == self.clothes[0][query]
        matches, dropped = same_person[~too_alike], same_person[too_alike]
        if self._cross_camera[query]:
            own_camera = np.flatnonzero(self.cameras[1] == self.cameras[0][query])
            return matches, np.concatenate([dropped, own_camera])
        return matches, dropped

    def explain_no_match(self) -> str:
        if (self._starts == self._ends).all():
            return "none of their identities occurs in the gallery. Check that the ids agree."
        if self.clothes:
            return "nobody is in the gallery from another camera and in other clothes."
        return (
            "the camera rule dropped every gallery image of their identities. "
            "Check the cameras, or leave them out to turn the rule off."
        )


def ranking_rows(query: NDArray[Any], gallery: NDArray[Any], distance: str) -> Iterator[NDArray]:
    """For each query, values that order the gallery as the distance does.

    What is the same along a row (the query's own length) is left out. Rows share one buffer.
    """
    if distance not in DISTANCES:
        raise UserError(f"Unknown distance {distance!r}. Use {' or '.join(DISTANCES)}.")
    if query.shape[1] != gallery.shape[1]:
        raise UserError(
            f"Query features have {query.shape[1]} values and gallery features "
            f"{gallery.shape[1]}. Embed both with one model."
        )
    squares = np.einsum("ij,ij->i", gallery, gallery)
    if not (np.isfinite(squares).all() and np.isfinite(np.einsum("ij,ij->i", query, query)).all()):
        raise UserError("The features are so large that their distances overflow. Scale them down.")
    lengths = np.maximum(np.sqrt(squares), 1e-12)
    rows = min(len(query), max(1, CHUNK_ELEMENTS // len(gallery)))
    buffer = np.empty((rows, len(gallery)), gallery.dtype)
    for start in range(0, len(query), rows):
        chunk = -query[start : start + rows].astype(gallery.dtype, copy=False)
        for row in np.matmul(chunk, gallery.T, out=buffer[: len(chunk)]):
            if distance == "cosine":
                row /= lengths
            else:
                row += squares / 2
            yield row


def _match_ranks(row: NDArray[Any], matches: NDArray[Any]) -> NDArray[Any]:
    """The matches' positions in the ranking, from 1 and ascending.

    Only what lies ahead of a match is sorted. For the farthest few that is most of the gallery,
    so they are counted instead.
    """
    matches = matches[row[matches].argsort()]
    values, ranks = row[matches], np.empty(len(matches), np.int64)
    near = max(0, len(matches) - COUNTED_MATCHES)
    counted = list(range(near, len(matches)))
    if near:
        ahead = np.sort(row.compress(row <= values[near - 1]))
        ranks[:near] = ahead.searchsorted(values[:near], "left")
        tied = ahead.searchsorted(values[:near], "right") - ranks[:near] > 1
        counted += tied.nonzero()[0].tolist()
    for match in counted:
        place, value = matches[match], values[match]
        ranks[match] = np.count_nonzero(row[:place] <= value) + np.count_nonzero(
            row[place:] < value
        )
    return np.sort(ranks) + 1


def score_rows(
    rows: Iterable[NDArray[Any]], labels: Labels, max_rank: int = MAX_RANK
) -> RetrievalScores:
    """Scores from one row of distances for each query. The rows are overwritten."""
    precisions, penalties, first_ranks = np.full((3, len(labels.query_ids)), np.nan)
    for query, row in enumerate(rows):
        matches, dropped = labels.matches_and_dropped(query)
        if len(matches):
            row[dropped] = np.inf
            ranks = _match_ranks(row, matches)
            precisions[query] = (np.arange(1, len(ranks) + 1) / ranks).sum() / len(ranks)
            penalties[query], first_ranks[query] = len(ranks) / ranks[-1], ranks[0]
    scored = ~np.isnan(precisions)
    if not scored.any():
        raise UserError(f"No query has a match: {labels.explain_no_match()}")
    hits = np.searchsorted(np.sort(first_ranks[scored]), np.arange(1, max_rank + 1), "right")
    return RetrievalScores(
        mAP=float(precisions[scored].mean()),
        cmc=hits / scored.sum(),
        mINP=float(penalties[scored].mean()),
        skipped_queries=int((~scored).sum()),
        average_precisions=precisions,
    )
