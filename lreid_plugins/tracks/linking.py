"""Which of a site's tracks are probably one person, from their descriptors alone.

Candidates are mutual nearest neighbours between cameras, corrected for hubs. They are joined
greedily, and the people that result teach the metric of the next round.
"""

from collections.abc import Callable, Iterator, Sequence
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
SPACE_WIDTH = 384
"""Of the space that the rounds work in."""
METRIC_WIDTH = 128
"""Of the metric that each round learns there."""
SHARES = (0.4, 0.6, 0.8, 0.8)
"""Of the candidate links, the clearest so many are taken in each round."""
NEIGHBOURS = 8
COHESION = 0.7
"""Two groups join only if they are on average this share as alike as the middle link's tracks."""
LEAST_VARIANCE = 1e-12


class Span(NamedTuple):
    """When a track was seen. Frames can be compared only within one recording of one camera."""

    recording: str
    first: int
    last: int

    def overlaps(self, other: "Span") -> bool:
        in_time = self.first <= other.last and other.first <= self.last
        return in_time and self.recording == other.recording


class Candidates(NamedTuple):
    """Pairs of tracks, with a value for each pair."""

    first: Tensor
    second: Tensor
    likeness: Tensor
    margin: Tensor
    """How far the likeness lies above that of their usual neighbours, as a share of the most."""

    def clearest(self, share: float) -> "Candidates":
        order = self.margin.argsort(descending=True, stable=True)
        chosen = order[: round(share * len(order) + 0.5)]
        return Candidates(*(values[chosen] for values in self))


@torch.no_grad()
def link_site(site: Domain, describe: Callable[[Tensor], Tensor]) -> list[int]:
    """A person for each track, in the order of `identities`.

    `describe` gives the descriptors of some training images, by their places.
    """
    names = identities(site.train)
    number_of = {name: place for place, name in enumerate(names)}
    camera_of = {record.identity: record.camera for record in site.train}
    cameras = torch.from_numpy(numbered(camera_of[name] for name in names))
    if not cameras.any():
        return list(range(len(names)))
    tracks = torch.tensor([number_of[record.identity] for record in site.train])
    # A track is named CAMERA/TRACKLET or CAMERA/RECORDING/TRACKLET.
    frames = site.tracks or {}
    spans = [Span(n.rpartition("/")[0], *frames[n]) if n in frames else None for n in names]
    return link(_track_features(tracks, cameras, describe), cameras, spans)


def _means(rows: Tensor, groups: Tensor) -> Tensor:
    counts = groups.bincount()
    return rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, groups, rows) / counts[:, None]


def _chunks_of_whole_tracks(tracks: Tensor) -> Sequence[Tensor]:
    ends = tracks.bincount().cumsum(0)
    borders = ends[:-1][(ends // CHUNK).diff() > 0]
    return tracks.argsort(stable=True).tensor_split(borders.tolist())


def _track_features(
    tracks: Tensor, cameras: Tensor, describe: Callable[[Tensor], Tensor]
) -> Tensor:
    """Each track's mean less its camera's, whitened by how images vary within tracks."""
    for number, images in enumerate(_chunks_of_whole_tracks(tracks)):
        descriptors = describe(images).cpu()
        if not number:
            width = descriptors.shape[1]
            # In half precision, since they grow with the site.
            means = torch.empty(len(cameras), width, dtype=torch.float16)
            within = descriptors.new_zeros(width, width)
            camera_sums = descriptors.new_zeros(int(cameras.max()) + 1, width)
        first_track = int(tracks[images[0]])
        track_in_chunk = tracks[images] - first_track
        chunk_means = _means(descriptors, track_in_chunk)
        places = slice(first_track, first_track + len(chunk_means))
        means[places] = chunk_means
        camera_sums.index_add_(0, cameras[places], chunk_means)
        deviations = descriptors - chunk_means[track_in_chunk]
        within.addmm_(deviations.T, deviations)

    counts = cameras.bincount()[:, None]
    # The mean of a camera with a track or two would be those people themselves.
    centres = torch.where(counts > 2, camera_sums / counts, camera_sums.sum(0) / len(cameras))

    def centred() -> Iterator[Tensor]:
        for part, their_cameras in zip(means.split(CHUNK), cameras.split(CHUNK), strict=True):
            yield part.float() - centres[their_cameras]

    within /= max(1, len(tracks) - len(cameras))
    total = within.clone()
    for part in centred():
        total.addmm_(part.T, part, alpha=1 / len(cameras))
    within.diagonal().add_(LEAST_VARIANCE + 1e-3 * total.diagonal().mean())
    projection = discriminant(total, within, shrinkage=0.3, width=SPACE_WIDTH)
    return torch.cat([part @ projection for part in centred()])


def link(features: Tensor, cameras: Tensor, spans: Sequence[Span | None]) -> list[int]:
    """Each round links afresh, by a metric that it learns from the links of the round before."""
    total = features.T @ features / len(features)
    unit = F.normalize(features[:, :METRIC_WIDTH])
    for share in SHARES:
        people = _joined(unit, _candidates(unit, cameras).clearest(share), spans)
        deviations = features - _means(features, people)[people]
        if not deviations.square().sum() > LEAST_VARIANCE:
            break
        within = deviations.T @ deviations
        unit = F.normalize(features @ discriminant(total, within, shrinkage=2, width=METRIC_WIDTH))
    return people.tolist()


def _candidates(unit: Tensor, cameras: Tensor) -> Candidates:
    """Tracks that are each other's choice in their two cameras. It takes a pass for each camera."""
    nearest = [_nearest_in(camera, unit, cameras) for camera in cameras.unique()]
    # Tracks × cameras: how alike a track is to its neighbours in that camera.
    crowding = torch.stack([likeness.mean(1) for likeness, _ in nearest], 1)

    choices = []
    likenesses = []
    for likeness, neighbours in nearest:
        # A hub, which is near to everyone, counts for less as anyone's choice.
        best = (likeness - crowding[neighbours, cameras[:, None]] / 2).argmax(1, keepdim=True)
        choices.append(neighbours.gather(1, best))
        likenesses.append(likeness.gather(1, best))
    choice = torch.cat(choices, 1)

    is_mutual = choice[choice, cameras[:, None]] == torch.arange(len(unit))[:, None]
    is_later_camera = cameras[:, None] < torch.arange(len(nearest))
    first, other_camera = (is_mutual & is_later_camera).nonzero().T
    second = choice[first, other_camera]
    likeness = torch.cat(likenesses, 1)[first, other_camera]
    usual = (crowding[first, other_camera] + crowding[second, cameras[first]]) / 2
    return Candidates(first, second, likeness, (likeness - usual) / (1 - usual).clamp(min=1e-6))


def _nearest_in(camera: Tensor, unit: Tensor, cameras: Tensor) -> tuple[Tensor, Tensor]:
    """For each track of the other cameras: how alike its neighbours here are, and who they are."""
    members = (cameras == camera).nonzero()[:, 0]
    theirs = unit[members]
    count = min(NEIGHBOURS, len(members))
    likeness = unit.new_zeros(len(unit), count)
    places = torch.zeros(len(unit), count, dtype=torch.long)
    for rows in (cameras != camera).nonzero()[:, 0].split(CHUNK):
        likeness[rows], places[rows] = (unit[rows] @ theirs.T).topk(count)
    return likeness, members[places]


def _joined(unit: Tensor, links: Candidates, spans: Sequence[Span | None]) -> Tensor:
    """Follow the links, clearest first. Nobody is in two tracks of one recording at once."""
    floor = COHESION * float(links.likeness.median()) if len(links.likeness) else 0
    sums = unit.numpy().copy()
    group_of = list(range(len(unit)))
    members = [[track] for track in group_of]
    times = [[span] if span else [] for span in spans]
    clashing = set()

    positive = links.margin > 0
    for first, second in zip(
        links.first[positive].tolist(), links.second[positive].tolist(), strict=True
    ):
        kept, gone = group_of[first], group_of[second]
        if kept == gone or (kept, gone) in clashing:
            continue
        if np.dot(sums[kept], sums[gone]) / len(members[kept]) / len(members[gone]) < floor:
            continue
        if any(span.overlaps(other) for span in times[kept] for other in times[gone]):
            clashing.add((kept, gone))
            continue
        for track in members[gone]:
            group_of[track] = kept
        members[kept] += members[gone]
        times[kept] += times[gone]
        sums[kept] += sums[gone]
    return torch.from_numpy(numbered(group_of))
