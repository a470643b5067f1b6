"""k-reciprocal re-ranking (Zhong et al., CVPR 2017) without any matrix of all pairs.

It gives the distances of torchreid's `re_ranking`, which holds several such matrices at once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

CHUNK_ELEMENTS = 1 << 23


class _Distances:
    """torchreid's distance (Euclidean ones are squared), squared again as re-ranking has it."""

    def __init__(self, features: NDArray[Any], distance: str) -> None:
        self.features, self.cosine = features, distance == "cosine"
        self.squares = np.einsum("ij,ij->i", features, features)
        self.lengths = np.maximum(np.sqrt(self.squares), 1e-12)

    def between(self, rows: slice, columns: Any = slice(None)) -> NDArray[Any]:
        products = self.features[rows] @ self.features[columns].T
        if self.cosine:
            return np.square(1 - products / self.lengths[rows, None] / self.lengths[columns])
        return np.square(self.squares[rows, None] + self.squares[columns] - 2 * products)

    def chunks(self, count: int) -> Iterator[slice]:
        size = max(1, CHUNK_ELEMENTS // len(self.features))
        return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _neighbours(distances: _Distances, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each image's nearest images in order, and its largest distance."""
    nearest, largest = [], []
    for rows in distances.chunks(len(distances.features)):
        block = distances.between(rows)
        near = np.argpartition(block, count - 1)[:, :count]
        order = np.argsort(np.take_along_axis(block, near, 1), kind="stable")
        nearest.append(np.take_along_axis(near, order, 1))
        largest.append(block.max(1))
    return np.concatenate(nearest), np.maximum(np.concatenate(largest), 1e-12)


def _reciprocal(nearest: NDArray[Any], k: int) -> list[set[int]]:
    near = nearest[:, : k + 1]
    return [set(row[(near[row] == index).any(1)].tolist()) for index, row in enumerate(near)]


def _encode(distances: _Distances, nearest: NDArray[Any], largest: NDArray[Any], k1: int) -> Any:
    """A sparse row for each image: weights on its expanded reciprocal neighbours."""
    halves = _reciprocal(nearest, round(k1 / 2))
    columns, weights = [], []
    for index, members in enumerate(_reciprocal(nearest, k1)):
        agreeing = (halves[m] for m in members if len(halves[m] & members) > 2 / 3 * len(halves[m]))
        chosen = np.array(sorted(members.union(*agreeing)), dtype=np.int64)
        weight = np.exp(-distances.between(slice(index, index + 1), chosen)[0] / largest[index])
        columns.append(chosen)
        weights.append(weight / weight.sum())
    starts = np.cumsum([0, *map(len, columns)])
    shape = (len(nearest), len(nearest))
    return sparse.csr_array((np.concatenate(weights), np.concatenate(columns), starts), shape)


def reranked_rows(
    features: NDArray[Any],
    queries: int,
    distance: str,
    k1: int = 20,
    k2: int = 6,
    original: float = 0.3,
) -> Iterator[NDArray[Any]]:
    """Each query's distances to the gallery. `features` has the queries, then the gallery."""
    distances, count = _Distances(features, distance), len(features)
    nearest, largest = _neighbours(distances, min(max(k1 + 1, k2), count))
    codes = _encode(distances, nearest, largest, k1)
    local = nearest[:, :k2]
    starts = np.arange(count + 1) * local.shape[1]
    shares = np.full(local.size, 1 / local.shape[1], np.float32)
    codes = sparse.csr_array((shares, local.ravel(), starts), (count, count)) @ codes
    gallery_codes = codes[queries:].tocsc()
    for rows in distances.chunks(queries):
        block = distances.between(rows, slice(queries, None)) / largest[rows, None]
        for query, plain in enumerate(block, start=rows.start):
            query_entries = slice(codes.indptr[query], codes.indptr[query + 1])
            theirs = gallery_codes[:, codes.indices[query_entries]]
            smaller = np.minimum(
                theirs.data, np.repeat(codes.data[query_entries], np.diff(theirs.indptr))
            )
            overlap = np.bincount(theirs.indices, smaller, count - queries)
            yield (1 - original) * (1 - overlap / (2 - overlap)) + original * plain
