"""Seeded splits of records."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lreid_plugins._utils import digest, shuffled
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.record import Record, natural_key


def by_identity(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.identity].append(record)
    return groups


def split_identities(
    records: Sequence[Record], settings: DataSettings
) -> tuple[list[Record], list[Record]]:
    """Training and test records, with no identity in both.

    People who can be matched across views are shared out on their own, so that a site with many
    people seen only once still gets queries.
    """
    groups = by_identity(records)
    matchable = {name for name, group in groups.items() if len({r.view for r in group}) > 1}
    tested: set[str] = set()
    for names in (matchable, groups.keys() - matchable):
        count = max(round(len(names) * settings.test_fraction), names is matchable)
        tested.update(shuffled(names, settings.split_seed, "test")[:count])
    return (
        [record for record in records if record.identity not in tested],
        [record for record in records if record.identity in tested],
    )


def split_queries(records: Sequence[Record], seed: int) -> tuple[list[Record], list[Record]]:
    """Queries and gallery, such that every query has a match and no tracklet is divided.

    Each identity gives one image or tracklet from each of half its views (at most four). The
    other views stay whole in the gallery.
    """
    chosen: set[Record] = set()
    for name, group in by_identity(records).items():
        views = defaultdict(list)
        for record in group:
            views[record.view].append(record)
        for view in shuffled(views, seed, name)[: min(len(views) // 2, 4)]:
            members = sorted(views[view], key=lambda record: record.path)
            first = members[int(digest(seed, name, view), 16) % len(members)]
            chosen.add(first)
            if first.tracklet is not None:
                chosen.update(record for record in members if record.tracklet == first.tracklet)
    return [r for r in records if r in chosen], [r for r in records if r not in chosen]


def split_held_out(
    records: Sequence[Record], settings: DataSettings
) -> tuple[list[Record], list[Record]]:
    """As `split_queries` or, with two cameras kept apart, the first queries the second.

    In a gallery of both cameras, strangers from the query's own camera would crowd out its match.
    """
    cameras = {record.camera for record in records}
    if settings.validation_cameras == "mixed" or len(cameras) != 2 or None in cameras:
        return split_queries(records, settings.split_seed)
    first = min(map(str, cameras), key=natural_key)
    gallery = [record for record in records if record.camera != first]
    matched = {record.identity for record in gallery}
    return [r for r in records if r.camera == first and r.identity in matched], gallery


def thin_tracklets(records: Sequence[Record], frames: int | None) -> Sequence[Record]:
    """At most `frames` evenly spaced images of each tracklet."""
    if frames is None:
        return records
    tracklets = defaultdict(list)
    for record in records:
        if record.tracklet is not None:
            tracklets[record.labels].append(record)
    kept: set[Record] = set()
    for members in tracklets.values():
        members.sort(key=lambda record: natural_key(record.path))
        count = min(frames, len(members))
        kept.update(members[(2 * i + 1) * len(members) // (2 * count)] for i in range(count))
    return [record for record in records if record.tracklet is None or record in kept]
