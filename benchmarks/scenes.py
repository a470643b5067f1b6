"""Days at a site, made from real crops: Market-1501's with their real times, or WARD's.

A day is a run of people who came together. A person's crops in one camera are cut into tracks at
gaps of over 10 s, and after 4 crops. One track in 20 ends with a crop of the person who was nearest
in time, and there is one false detection for every 12 tracks.
"""

import csv
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from typing import NamedTuple

import lreid_plugins as lp

NAME = re.compile(r"_c(\d)s(\d)_(\d+)_")
FPS, LONGEST_GAP, LONGEST_TRACK = 25, 10, 4
MIXED_SHARE, TRACKS_A_FALSE_ONE = 1 / 20, 12
FIRST_MORNING = datetime(2026, 5, 4, 8, tzinfo=UTC)
FOUR_CAMERAS = ("c1", "c3", "c5", "c6")
FIVE_CAMERAS = (*FOUR_CAMERAS, "c2")
DOOR = "c3"
WINGS = ("c1", "c3"), ("c5", "c6")
UNLABELLED, LABELLED = 85, 255
"""The training people that the two models learn from. The others are for validation."""
NOBODY = "nobody"


class Crop(NamedTuple):
    seconds: float
    path: str


@dataclass(frozen=True)
class Track:
    person: str
    camera: str
    crops: list[Crop]


People = dict[str, dict[str, list[Crop]]]
"""By person and camera, in the order in which the people came."""


class Pools(NamedTuple):
    """People, and the paths of boxes that show nobody."""

    people: People
    false: list[str]


def market(data: str | None, part: str) -> Pools:
    """`part` is unlabelled, labelled, validation or test. No two of them share a person."""
    whole = lp.load_domain("market1501", data)
    lengths: dict[tuple[int, int], int] = defaultdict(int)
    for record in whole.records:
        camera, sequence, frame = map(int, NAME.search(record.path).groups())
        lengths[camera, sequence] = max(lengths[camera, sequence], frame)
    people: People = defaultdict(lambda: defaultdict(list))
    for record in whole.gallery if part == "test" else whole.train:
        camera, sequence, frame = map(int, NAME.search(record.path).groups())
        frame += sum(lengths[camera, earlier] for earlier in range(1, sequence))
        if int(record.identity):
            crop = Crop(frame / FPS, str(whole.root / record.path))
            people[record.identity][f"c{camera}"].append(crop)

    def arrival(person: str) -> float:
        return median(crop.seconds for crops in people[person].values() for crop in crops)

    order, learned = sorted(people, key=arrival), UNLABELLED + LABELLED
    chosen = {
        "unlabelled": order[:UNLABELLED],
        "labelled": order[UNLABELLED:learned],
        "validation": order[learned:],
        "test": order,
    }[part]
    false = [str(whole.root / r.path) for r in whole.gallery if not int(r.identity)]
    return Pools({p: people[p] for p in chosen}, false[1::2] if part == "test" else false[::2])


def ward(data: str | None) -> Pools:
    """It has no times. Each pass of a camera gets a random one, which tells nothing."""
    whole, draw = lp.load_domain("ward", data), random.Random(0)
    paths = defaultdict(list)
    for record in sorted(whole.records):
        paths[record.identity, record.camera].append(str(whole.root / record.path))
    people: People = defaultdict(dict)
    for (person, camera), images in paths.items():
        start = draw.uniform(0, 36_000)
        people[person][f"c{camera}"] = [Crop(start + n, p) for n, p in enumerate(images[::3])]
    return Pools(people, [])


def tracks_of(people: People, person: str, cameras: tuple[str, ...]) -> list[Track]:
    tracks: list[Track] = []
    for camera in cameras:
        for place, crop in enumerate(sorted(people[person].get(camera, ()))):
            last = tracks[-1].crops if place else []
            if (
                not last
                or len(last) == LONGEST_TRACK
                or crop.seconds - last[-1].seconds > LONGEST_GAP
            ):
                tracks.append(Track(person, camera, []))
            tracks[-1].crops.append(crop)
    return tracks


def day(pools: Pools, first: int, count: int, wings: bool = False) -> list[Track]:
    """Of so many people from the `first` on. With `wings`, each visits one pair of cameras."""
    draw, tracks = random.Random(first), []
    cameras = FIVE_CAMERAS if count >= 300 else FOUR_CAMERAS
    if not pools.false:
        cameras = ("c1", "c2", "c3")
    for place, person in enumerate(list(pools.people)[first : first + count]):
        tracks += tracks_of(pools.people, person, WINGS[place % 2] if wings else cameras)
    for track in draw.sample(tracks, int(len(tracks) * MIXED_SHARE)):
        others = [t for t in tracks if t.camera == track.camera and t.person != track.person]
        end = track.crops[-1].seconds
        donors = [other for other in others if len(other.crops) > 1]
        if donors:
            nearest = min(donors, key=lambda other: abs(other.crops[0].seconds - end))
            track.crops.append(Crop(end, nearest.crops.pop(0).path))
    # Each day has boxes of its own, since a gallery stores an image once.
    unused = pools.false[2 * first :]
    for beside, path in zip(
        draw.sample(tracks, len(tracks) // TRACKS_A_FALSE_ONE), unused, strict=False
    ):
        crop = Crop(beside.crops[0].seconds + draw.uniform(-60, 60), path)
        tracks.append(Track(NOBODY, beside.camera, [crop]))
    return tracks


def short_visits(tracks: list[Track]) -> list[Track]:
    """Two tracks of each person, as at a site with one way in and out."""
    people = defaultdict(list)
    for track in random.Random(0).sample(tracks, len(tracks)):
        people[track.person].append(track)
    return [track for person, own in people.items() if person != NOBODY for track in own[:2]]


def seen_twice(tracks: list[Track]) -> list[Track]:
    """Each camera gets a twin with the same view, which takes every other crop."""
    own = [replace(track, crops=track.crops[::2]) for track in tracks]
    twins = [Track(track.person, f"{track.camera}-twin", track.crops[1::2]) for track in tracks]
    return own + [track for track in twins if track.crops]


def one_camera(tracks: list[Track]) -> list[Track]:
    """A single camera, which most people pass more than once."""
    return [track for track in tracks if track.camera == DOOR]


def one_pass(tracks: list[Track]) -> list[Track]:
    """A single camera that sees each person once, so that every link is wrong."""
    shortest_first = sorted(one_camera(tracks), key=lambda track: len(track.crops))
    longest = {track.person: track for track in shortest_first if track.person != NOBODY}
    return list(longest.values())


def days_with_staff(
    pools: Pools, first: int, count: int, staff: int, days: int
) -> list[list[Track]]:
    """The people with the most tracks are the staff. Theirs are dealt out over the days."""
    everyone = list(pools.people)[first : first + days * count + staff]
    tracks = {person: tracks_of(pools.people, person, FOUR_CAMERAS) for person in everyone}
    regulars = sorted(everyone, key=lambda person: -len(tracks[person]))[:staff]
    others = Pools({p: c for p, c in pools.people.items() if p not in regulars}, pools.false)
    found, draw = [day(others, first + n * count, count) for n in range(days)], random.Random(first)
    for person in regulars:
        draw.shuffle(tracks[person])
        for place, track in enumerate(tracks[person]):
            today = found[place % days]
            beside = draw.choice([t for t in today if t.camera == track.camera] or today)
            shift = beside.crops[0].seconds + draw.uniform(-60, 60) - track.crops[0].seconds
            crops = [crop._replace(seconds=crop.seconds + shift) for crop in track.crops]
            today.append(replace(track, person=f"staff-{person}", crops=crops))
    return found


def days_at_a_shop(pools: Pools, first: int, visitors: int) -> list[list[Track]]:
    """The person with the most crops keeps it. A third of their tracks are the first day.

    On the second, the rest are cut into tracks of two crops, among visitors who leave two tracks.
    """
    tracks = day(pools, first, visitors + 1)
    crops = Counter(t.person for t in tracks for _ in t.crops if t.person != NOBODY)
    keeper = crops.most_common(1)[0][0]
    own = [replace(track, person="staff") for track in tracks if track.person == keeper]
    pieces = [
        replace(track, crops=track.crops[start : start + 2])
        for place, track in enumerate(own)
        for start in range(0, len(track.crops), 2)
        if place % 3
    ]
    return [own[::3], pieces + short_visits([t for t in tracks if t.person != keeper])]


def rows_of(tracks: list[Track], number: int = 0) -> list[dict]:
    """A manifest's rows for the day of this `number`. Tracks are numbered by time."""
    morning = FIRST_MORNING + timedelta(days=number)
    return [
        {
            "path": crop.path,
            "camera": track.camera,
            "recording": f"day{number}",
            "tracklet": tracklet,
            "time": (morning + timedelta(seconds=crop.seconds)).isoformat(),
            "person": track.person,
        }
        for tracklet, track in enumerate(sorted(tracks, key=lambda track: track.crops[0]))
        for crop in track.crops
    ]


def write_table(path: Path, rows: list[dict], *columns: str) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def learn(data: str | None, part: str, method: str, recipe: str, folder: Path) -> Path:
    """A run on one unlabelled day's tracks, or on labelled people. It is made once."""
    pools, run = market(data, part), folder / f"{method}-{recipe}-{part}"
    rows = rows_of(day(pools, 0, len(pools.people)))
    columns = ("path", "camera", "recording", "tracklet")
    if part == "labelled":
        whole = [
            t for person in pools.people for t in tracks_of(pools.people, person, FOUR_CAMERAS)
        ]
        rows = [row | {"split": "train"} for row in rows_of(whole)]
        columns = ("path", "camera", "person", "split")
    site = write_table(folder / f"{part}.csv", rows, *columns)
    return lp.run(method, domains=[site], recipe=recipe, output=run, resume=True).folder
