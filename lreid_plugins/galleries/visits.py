"""How many people came to each site on each day, when, for how long, and by which way."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from lreid_plugins._utils import PathLike, UserError
from lreid_plugins.data.readers.links import NO_PERSON
from lreid_plugins.data.readers.times import Moment
from lreid_plugins.galleries.database import opened
from lreid_plugins.galleries.schema import STAFF, Track

# These were chosen on the validation scenes of benchmarks/people.py.
MOST_PIECES = 0.1
"""Of the ids with several tracks, up to this share are pieces of someone else."""
RELATIVE_ERROR, ERROR_IN_PEOPLE = 0.15, 0.35
"""The interval's half width is the first times the count, plus the second times its root."""
UNNOTICED_RETURNS = 0.3
"""Where most ids have one track, links are made sparingly, so this share of them may be returns."""


@dataclass(frozen=True)
class Route:
    origin: str
    destination: str
    people: int


@dataclass(frozen=True)
class DayVisits:
    site: str
    date: str
    visitors: int
    low: int
    high: int
    """On about 8 days of 10, the true count lies from `low` to `high`."""
    staff: int
    stay_seconds: list[float] | None
    """The quartiles of the time from a visitor's first track to their last."""
    arrivals: list[int]
    """For each hour of the day, the ids that were first seen in it."""
    routes: list[Route]


@dataclass(frozen=True)
class Visits:
    days: list[DayVisits]
    """Oldest first."""
    undated: int
    """Tracks that have no date, and are left out."""


def count_visits(gallery: PathLike) -> Visits:
    """For each site and day of `gallery`, after `find_people`. Staff are left out."""
    with opened(gallery) as store:
        if store.column("SELECT 1 FROM days_to_group WHERE day != '' LIMIT 1"):
            raise UserError(
                f"First give the new tracks people: lreid-bench gallery people {gallery}"
            )
        tracks = store.tracks("role != ?", [NO_PERSON])
    dated = sorted((t for t in tracks if t.day), key=lambda t: (t.day, t.site, t.start or 0))
    days = [_day(list(of_day)) for _, of_day in groupby(dated, key=lambda t: (t.day, t.site))]
    return Visits(days, len(tracks) - len(dated))


def _day(tracks: Sequence[Track]) -> DayVisits:
    """`tracks` are in the order of time."""
    people = defaultdict(list)
    for track in tracks:
        if track.role != STAFF:
            people[track.person].append(track)
    visitors, low, high = _count(list(people.values()))
    # A lone track is often a piece of someone else, or a false detection.
    whole = [visit for visit in people.values() if len(visit) > 1 or visit[0].is_checked]
    if len(whole) < visitors / 2:
        whole = list(people.values())
    stays = [max(track.end or 0 for track in visit) - (visit[0].start or 0) for visit in whole]
    hours = [Moment(visit[0].start or 0, visit[0].utc_offset).local().hour for visit in whole]
    steps = Counter(
        step
        for visit in whole
        for step in set(pairwise(track.camera for track in visit))
        if step[0] != step[1]
    )
    return DayVisits(
        site=tracks[0].site,
        date=tracks[0].day,
        visitors=visitors,
        low=low,
        high=high,
        staff=len({track.person for track in tracks if track.role == STAFF}),
        stay_seconds=np.quantile(stays, [0.25, 0.5, 0.75]).round(1).tolist() if stays else None,
        arrivals=np.bincount(hours, minlength=24).tolist() if hours else [0] * 24,
        routes=[
            Route(*step, count)
            for step, count in sorted(steps.items(), key=lambda s: (-s[1], s[0]))
        ],
    )


def _count(people: Sequence[Sequence[Track]]) -> tuple[int, int, int]:
    """The estimate, and the ends of its interval. A person whom someone has checked is certain."""
    guessed = [len(visit) for visit in people if not any(track.is_checked for track in visit)]
    certain = len(people) - len(guessed)
    sizes = Counter(guessed)
    several = len(guessed) - sizes[1]
    # If people's numbers of tracks follow Poisson's law, the mean of those with several says how
    # many have just one. Lone tracks beyond that are pieces, or false detections.
    lone = min(sizes[1], several * _lone_for_each_with_several([n for n in guessed if n > 1]))
    most_pass_once = several < sizes[1] / 2
    if most_pass_once:
        lone = sizes[1]
    # A day without such lone pieces has been grouped cleanly, and has no larger ones either.
    larger_pieces = min(MOST_PIECES * several, sizes[1] - lone)
    estimate = several - larger_pieces + lone
    error = RELATIVE_ERROR * estimate + ERROR_IN_PEOPLE * estimate**0.5
    unnoticed = UNNOTICED_RETURNS * lone if most_pass_once else 0
    low = max(0, round(estimate - error - unnoticed))
    high = min(round(estimate + error), sum(guessed))
    return certain + round(estimate), certain + low, certain + high


def _lone_for_each_with_several(sizes: Sequence[int]) -> float:
    if not sizes:
        return 0.0
    rates = np.geomspace(0.05, 50, 400)
    lone = rates * np.exp(-rates)
    several = 1 - (1 + rates) * np.exp(-rates)
    return float(np.interp(np.mean(sizes), (rates - lone) / several, lone / several))
