"""Exact nearest rows of a gallery of any size, a block at a time."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins.evaluation.distances import pairwise_distances

QUERY_BLOCK, GALLERY_BLOCK = 1024, 4096
WIDEST = 4
"""Few queries take up to this many blocks of the gallery at once, which saves calls."""
FEW_QUERIES = 256
"""Below this many, a convolution of 1×1 gives the products in about two thirds of the time."""
LEAST_TRACKS, SAMPLE = 30, 4096
NEAR = 0.5
"""Of a stranger's usual distance. It was chosen on the validation days of benchmarks/scenes.py."""


def nearest(queries: Tensor, gallery: Tensor, top: int, distance: str) -> tuple[Tensor, Tensor]:
    """Each query's `top` distances and rows, nearest first. Ties go by the gallery's order."""
    found = [_nearest(block, gallery, top, distance) for block in queries.split(QUERY_BLOCK)]
    return torch.cat([part[0] for part in found]), torch.cat([part[1] for part in found])


def _nearest(queries: Tensor, gallery: Tensor, top: int, distance: str) -> tuple[Tensor, Tensor]:
    cosine = distance == "cosine"
    top = min(top, len(gallery))
    queries = F.normalize(queries) if cosine else queries
    best = queries.new_full((len(queries), top), -torch.inf)
    rows = torch.zeros(len(queries), top, dtype=torch.long)
    size = GALLERY_BLOCK * min(WIDEST, QUERY_BLOCK // max(1, len(queries)))
    for start in range(0, len(gallery), size):
        block = gallery[start : start + size].float()
        if cosine:
            likeness = _products(queries, block).div_(block.norm(dim=1).clamp_(min=1e-12))
        else:
            likeness = torch.cdist(queries, block).neg_()
        # After the first blocks few queries find anything nearer, and only those are sorted.
        gaining = (likeness.amax(1) > best[:, -1]).nonzero()[:, 0]
        if not len(gaining):
            continue
        values, places = _largest(likeness[gaining], top)
        values, order = torch.cat([best[gaining], values], 1).sort(descending=True, stable=True)
        rows[gaining] = torch.cat([rows[gaining], places + start], 1).gather(1, order[:, :top])
        best[gaining] = values[:, :top]
    return (1 - best).clamp(min=0) if cosine else -best, rows


def _products(queries: Tensor, block: Tensor) -> Tensor:
    if not 0 < len(queries) < FEW_QUERIES:
        return queries @ block.T
    pixels = block[None, :, None].permute(0, 3, 1, 2)  # Channels last, so nothing is copied.
    return F.conv2d(pixels, queries[:, :, None, None])[0, :, :, 0]


def _largest(likeness: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """topk is fast, but does not keep the order of ties. So rows that have any are sorted."""
    values, places = likeness.topk(min(top + 1, likeness.shape[1]))
    tied = (values.diff() == 0).any(1)
    places[tied] = likeness[tied].argsort(descending=True, stable=True)[:, : places.shape[1]]
    return values, places


def nearest_tracks(
    queries: Tensor, features: Tensor, sizes: Sequence[int], top: int, distance: str
) -> tuple[Tensor, Tensor]:
    """As `nearest`, by each track's mean. A track is given by its row that is nearest to the query.

    `features` has the rows of one track after another, so many of each as `sizes` says.
    """
    lengths = torch.tensor(sizes)
    rows = F.normalize(features) if distance == "cosine" else features
    means = torch.segment_reduce(rows, "mean", lengths=lengths)
    distances, tracks = nearest(queries, means, top, distance)
    starts = (lengths.cumsum(0) - lengths).tolist()

    def nearest_row(query: Tensor, track: int) -> int:
        of_track = rows[starts[track] : starts[track] + sizes[track]]
        return starts[track] + int(pairwise_distances(query[None], of_track, distance).argmin())

    pairs = zip(queries, tracks.tolist(), strict=True)
    return distances, torch.tensor(
        [[nearest_row(query, t) for t in nearest_first] for query, nearest_first in pairs]
    )


def near_limits(queries: Tensor, sample: Tensor, tracks: int, distance: str) -> list[float | None]:
    """For each query, the distance within which its own person's nearest track usually lies.

    It goes by the median distance to a `sample` of the gallery, which is a stranger's. None where
    there are too few tracks to tell.
    """
    if tracks < LEAST_TRACKS:
        return [None] * len(queries)
    distances = pairwise_distances(queries, sample[:: len(sample) // SAMPLE + 1], distance)
    share = NEAR if distance == "cosine" else NEAR**0.5  # Cosine's is a squared distance.
    return (share * distances.median(1).values).tolist()
