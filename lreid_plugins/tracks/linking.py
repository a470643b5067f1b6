"""Which of a site's tracks are probably one person, from their descriptors alone."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins.data.domain import Domain
from lreid_plugins.data.record import identities
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.models.discriminant import discriminant

CHUNK = 512
WIDTHS = 384, 128
"""Of the space that the rounds work in, and of the metric that each one learns there."""
SHARES = (0.4, 0.6, 0.8, 0.8)
"""Of the candidate links, the clearest so many are taken in each round."""
NEIGHBOURS = 8
COHESION = 0.7
"""Two groups join only if they are on average this share as alike as the middle link's tracks."""
LEAST_VARIANCE = 1e-12

Span = tuple[int, int] | None


class Links(NamedTuple):
    """For each track, in the order of `identities`."""

    people: list[int]
    confidences: list[float | None]
    """From 0 to 1: the cosine to the most alike track of its person. It is no probability."""


@torch.no_grad()
def link_site(site: Domain, describe: Callable[[Tensor], Tensor]) -> Links:
    """`describe` gives the descriptors of some training images, by their places."""
    names = identities(site.train)
    number = {name: place for place, name in enumerate(names)}
    camera_of = {record.identity: record.camera for record in site.train}
    cameras = torch.from_numpy(numbered(camera_of[name] for name in names))
    if not cameras.any():
        return Links(list(range(len(names))), [None] * len(names))
    tracks = torch.tensor([number[record.identity] for record in site.train])
    spans = [(site.tracks or {}).get(name) for name in names]
    return link(_track_features(tracks, cameras, describe), cameras, spans)


def _means(rows: Tensor, groups: Tensor) -> Tensor:
    counts = groups.bincount()
    return rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, groups, rows) / counts[:, None]


def _track_features(
    tracks: Tensor, cameras: Tensor, describe: Callable[[Tensor], Tensor]
) -> Tensor:
    """Each track's mean less its camera's, whitened by how images vary within tracks."""
    order, ends = tracks.argsort(stable=True), tracks.bincount().cumsum(0)
    # Chunks of whole tracks. Their means are kept in half precision, since they grow with the site.
    borders = ends[:-1][(ends // CHUNK).diff() > 0].tolist()
    for number, chosen in enumerate(order.tensor_split(borders)):
        rows, own = describe(chosen).cpu(), tracks[chosen]
        if not number:
            means = torch.empty(len(cameras), rows.shape[1], dtype=torch.float16)
            within = rows.new_zeros(rows.shape[1], rows.shape[1])
            centres = rows.new_zeros(int(cameras.max()) + 1, rows.shape[1])
        first, own = int(own[0]), own - own[0]
        means[first : first + int(own[-1]) + 1] = part = _means(rows, own)
        centres.index_add_(0, cameras[first : first + len(part)], part)
        around = rows - part[own]
        within.addmm_(around.T, around)
    counts = cameras.bincount()[:, None]
    # The mean of a camera with a track or two would be those people themselves.
    centres = torch.where(counts > 2, centres / counts, centres.sum(0) / len(cameras))

    def centred() -> Iterator[Tensor]:
        for part, own in zip(means.split(CHUNK), cameras.split(CHUNK), strict=True):
            yield part.float() - centres[own]

    within /= max(1, len(tracks) - len(cameras))
    total = within.clone()
    for part in centred():
        total.addmm_(part.T, part, alpha=1 / len(cameras))
    within.diagonal().add_(LEAST_VARIANCE + 1e-3 * total.diagonal().mean())
    projection = discriminant(total, within, 0.3, WIDTHS[0])
    return torch.cat([part @ projection for part in centred()])


def link(features: Tensor, cameras: Tensor, spans: Sequence[Span]) -> Links:
    """Each round links afresh, by a metric that it learns from the links of the round before."""
    total, metric = features.T @ features / len(features), features[:, : WIDTHS[1]]
    for share in SHARES:
        unit = F.normalize(metric)
        found = _candidates(unit, cameras)
        clearest = found[found[:, 0].argsort(descending=True, stable=True)]
        people = _joined(unit, clearest[: round(share * len(found) + 0.5)], cameras.tolist(), spans)
        around = features - _means(features, people)[people]
        if not around.square().sum() > LEAST_VARIANCE:
            break
        metric = features @ discriminant(total, around.T @ around, 2.0, WIDTHS[1])
    # By the first metric, since the later ones have learned to like these very links.
    return Links(people.tolist(), _confidences(F.normalize(features[:, : WIDTHS[1]]), people))


def _confidences(unit: Tensor, people: Tensor) -> list[float | None]:
    found: dict[int, float] = {}
    for tracks in people.argsort(stable=True).split(people.bincount().tolist()):
        if len(tracks) > 1:
            likeness = (unit[tracks] @ unit[tracks].T).fill_diagonal_(0).amax(1).clamp(0, 1)
            found.update(zip(tracks.tolist(), likeness.tolist(), strict=True))
    return [found.get(track) for track in range(len(people))]


def _candidates(unit: Tensor, cameras: Tensor) -> Tensor:
    """Rows of margin, likeness and two tracks that are each other's choice in their cameras."""
    found = []
    members = [(cameras == camera).nonzero()[:, 0] for camera in cameras.unique()]
    for first, second in combinations(members, 2):
        sides = _neighbours(unit[first], unit[second]), _neighbours(unit[second], unit[first])
        crowding = [likeness.mean(1) for likeness, _ in sides]
        # A track that is near to everyone counts for less as anyone's choice.
        choices = [
            places.gather(1, (likeness - crowding[1 - side][places] / 2).argmax(1, True))[:, 0]
            for side, (likeness, places) in enumerate(sides)
        ]
        own = (choices[1][choices[0]] == torch.arange(len(first))).nonzero()[:, 0]
        other = choices[0][own]
        likeness = (unit[first[own]] * unit[second[other]]).sum(1)
        usual = (crowding[0][own] + crowding[1][other]) / 2
        margin = (likeness - usual) / (1 - usual).clamp(min=1e-6)
        found.append(torch.stack([margin, likeness, first[own], second[other]], 1))
    return torch.cat(found)


def _neighbours(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    count = min(NEIGHBOURS, len(right))
    likeness, places = left.new_empty(len(left), count), torch.empty(len(left), count).long()
    for start in range(0, len(left), CHUNK):
        rows = slice(start, start + CHUNK)
        likeness[rows], places[rows] = (left[rows] @ right.T).topk(count)
    return likeness, places


def _joined(unit: Tensor, links: Tensor, cameras: list[int], spans: Sequence[Span]) -> Tensor:
    """Follow the links, clearest first. Nobody is in two tracks of one camera at once."""
    sums, floor = unit.numpy().copy(), COHESION * float(links[:, 1].median()) if len(links) else 0
    group_of, groups = list(range(len(unit))), [[track] for track in range(len(unit))]

    def overlap(a: int, b: int) -> bool:
        own, other = spans[a], spans[b]
        if cameras[a] != cameras[b] or own is None or other is None:
            return False
        return own[0] <= other[1] and other[0] <= own[1]

    for margin, _, *pair in links.tolist():
        kept, gone = (group_of[int(track)] for track in pair)
        likeness = np.dot(sums[kept], sums[gone]) / len(groups[kept]) / len(groups[gone])
        if margin <= 0 or kept == gone or likeness < floor:
            continue
        if any(overlap(a, b) for a in groups[kept] for b in groups[gone]):
            continue
        for track in groups[gone]:
            group_of[track] = kept
        groups[kept] += groups[gone]
        sums[kept] += sums[gone]
    return torch.from_numpy(numbered(group_of))
