"""Giving one day's tracks at one site their people."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from itertools import count

import numpy as np

from lreid_plugins.data.readers.links import MODEL_LABELLED, NO_PERSON, PROPOSED_NAME
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.galleries.database import Gallery
from lreid_plugins.galleries.schema import STAFF, Track
from lreid_plugins.tracks.sightings import Floats, Indices, group_means, likenesses_to_people
from lreid_plugins.tracks.threshold import Thresholds

KNOWN_SHARE = 0.1
"""Where known people leave more of a day's tracks, the others are grouped again without them.

A shopkeeper's many clear matches would otherwise lower the threshold for the visitors.
"""
TRACKS_OF_A_REGULAR = 40
"""So many of a named person's latest checked tracks stand for them."""
CHECKED = f"labelled_by != '{MODEL_LABELLED}'"


def is_named(track: Track) -> bool:
    """Whether someone has given its person a name, or marked them as staff."""
    if not track.is_checked or track.role == NO_PERSON:
        return False
    return track.role == STAFF or not PROPOSED_NAME.fullmatch(str(track.person))


def is_fixed(track: Track) -> bool:
    """Whether its person stays when its day is grouped again."""
    return track.person is not None and (track.is_checked or bool(track.settled))


def new_person(store: Gallery) -> str:
    """No number is used twice, so an old file or request never means someone else."""
    number = store.fact("last_number", 0) + 1
    while store.column("SELECT 1 FROM tracks WHERE person = ? LIMIT 1", [f"p{number}"]):
        number += 1
    store.note(last_number=number)
    return f"p{number}"


def regulars(store: Gallery, site: str) -> list[Track]:
    """The tracks by which the site's named people are recognised, newest first."""
    named = [t for t in store.tracks(f"{CHECKED} AND site = ?", [site]) if is_named(t)]
    counts = Counter[str | None]()
    chosen = []
    for track in sorted(named, key=lambda track: -(track.start or 0)):
        counts[track.person] += 1
        if counts[track.person] <= TRACKS_OF_A_REGULAR:
            chosen.append(track)
    return chosen


def group_day(store: Gallery, site: str, day: str, named: Sequence[Track]) -> None:
    """As a whole, so that the order in which its tracks came hardly matters.

    Tracks without a date form one day that never ends, so their ids are settled at once.
    """
    tracks = store.tracks("site = ? AND day = ? AND role != ?", [site, day, NO_PERSON])
    free = [place for place, track in enumerate(tracks) if not is_fixed(track)]
    if not free:
        return
    groups, confidences = _grouped(store, tracks)
    person_of = _fixed_people(tracks, groups)

    known = [*named, *_earlier(store, site, day)]
    found = _recognised(store, tracks, groups, person_of, known)
    group_of = dict(zip(dict.fromkeys(found.values()), count(groups.max() + 1)))
    groups[list(found)] = [group_of[person] for person in found.values()]
    person_of |= {int(group): person for person, group in group_of.items()}

    names = {track.person for track in named}
    strangers = [
        place
        for place, group in enumerate(groups.tolist())
        if place not in found and person_of.get(group) not in names
    ]
    if 0 < len(strangers) < (1 - KNOWN_SHARE) * len(tracks):
        regrouped, confidences[strangers] = _grouped(store, [tracks[n] for n in strangers])
        groups[strangers] = groups.max() + 1 + regrouped
        person_of |= _fixed_people(tracks, groups)

    person_of |= _kept_ids(store, tracks, groups, person_of, names)
    staff = {track.person for track in named if track.role == STAFF}
    update = (
        "UPDATE tracks SET person = ?, confidence = ?, labelled_by = ?, role = ?, settled = ? "
        "WHERE id = ?"
    )
    successors: dict[str, Counter[str]] = {}
    for place in sorted(free, key=lambda place: tracks[place].start or 0):
        track = tracks[place]
        group = int(groups[place])
        if group not in person_of:
            person_of[group] = new_person(store)
        person = person_of[group]
        role = STAFF if person_of[group] in staff else ""
        store.execute(
            update, (person, float(confidences[place]), MODEL_LABELLED, role, not day, track.id)
        )
        if track.person not in (None, person):
            successors.setdefault(str(track.person), Counter())[person] += 1
    note_merged(store, {old: counts.most_common(1)[0][0] for old, counts in successors.items()})


def _grouped(store: Gallery, tracks: Sequence[Track]) -> tuple[Indices, Floats]:
    """A group and a confidence for each."""
    # It loads torch, which erasing spares.
    from lreid_plugins.tracks.grouping import group_tracks

    fixed = np.array([is_fixed(track) for track in tracks], bool)
    before = numbered(track.person if is_fixed(track) else track.id for track in tracks)
    return group_tracks(store.sightings(tracks), before, fixed)


def _fixed_people(tracks: Sequence[Track], groups: Indices) -> dict[int, str]:
    pairs = zip(groups.tolist(), tracks, strict=True)
    return {group: str(track.person) for group, track in pairs if is_fixed(track)}


def note_merged(store: Gallery, successors: dict[str, str]) -> None:
    """Of those that have no track left."""
    for person, successor in successors.items():
        if not store.column("SELECT 1 FROM tracks WHERE person = ? LIMIT 1", [person]):
            store.execute(
                "UPDATE merged SET successor = ? WHERE successor = ?", (successor, person)
            )
            store.execute("REPLACE INTO merged VALUES (?, ?)", (person, successor))


def successor_of(store: Gallery, person: str) -> str | None:
    """None unless the id was merged away."""
    if store.column("SELECT 1 FROM tracks WHERE person = ? LIMIT 1", [person]):
        return None
    return next(iter(store.column("SELECT successor FROM merged WHERE person = ?", [person])), None)


def _earlier(store: Gallery, site: str, day: str) -> list[Track]:
    """The tracks of the days that the user has asked to link strangers to."""
    days = store.fact("link_days", 0)
    if not (days and day):
        return []
    first = (date.fromisoformat(day) - timedelta(days)).isoformat()
    where = "site = ? AND day >= ? AND day < ? AND role != ? AND person IS NOT NULL"
    return store.tracks(where, [site, first, day, NO_PERSON])


def _recognised(
    store: Gallery,
    tracks: Sequence[Track],
    groups: Indices,
    person_of: dict[int, str],
    known: Sequence[Track],
) -> dict[int, str]:
    """By its place, the person of each free track that is like someone of the `known` tracks.

    A track goes half by its own likeness and half by that of its group, which may hold a visitor
    who is dressed alike.
    """
    known = list({track.id: track for track in known}.values())
    if not known:
        return {}
    everyone = store.sightings([*tracks, *known])
    appearance = everyone.appearance()
    today = slice(len(tracks))
    others = slice(len(tracks), None)
    theirs = numbered(track.person for track in known)
    people = dict(zip(theirs.tolist(), (str(track.person) for track in known), strict=True))
    of_tracks = likenesses_to_people(
        appearance[today], appearance[others], theirs, everyone.crops[others], appearance
    )
    scores = (of_tracks + group_means(of_tracks, groups, everyone.crops[today])[groups]) / 2
    least = Thresholds(everyone, appearance).recognition(len(people))

    at_once = everyone.overlaps()[today, today]
    found = dict[int, str]()
    for place in (-scores.max(1)).argsort(kind="stable").tolist():
        if scores[place].max() <= least:
            break
        person = people[int(scores[place].argmax())]
        beside = (found.get(n, person_of.get(groups[n])) for n in at_once[[place]].indices.tolist())
        if groups[place] not in person_of and person not in beside:
            found[place] = person
    return found


def _kept_ids(
    store: Gallery,
    tracks: Sequence[Track],
    groups: Indices,
    person_of: dict[int, str],
    names: set[str | None],
) -> dict[int, str]:
    """A group keeps the id that most of its tracks had, unless that is a name or another day's."""
    votes = Counter(
        (int(group), t.person) for group, t in zip(groups, tracks, strict=True) if t.person
    )
    taken = {*person_of.values(), *names}
    kept = {}
    site, day = tracks[0].site, tracks[0].day
    # A later day may have been linked to this one, and then shares its ids.
    other_days = "day < ?" if store.fact("link_days", 0) else "day != ?"
    elsewhere = f"SELECT 1 FROM tracks WHERE person = ? AND (site != ? OR {other_days}) LIMIT 1"
    for (group, person), _ in votes.most_common():
        is_free = group not in person_of and group not in kept and person not in taken
        if is_free and not store.column(elsewhere, [person, site, day]):
            kept[group] = person
            taken.add(person)
    return kept
