"""Taking over what someone has checked: from an edited people.csv, or from the review page."""

import re
from collections.abc import Sequence
from pathlib import Path

from lreid_plugins._utils import refuse
from lreid_plugins.data.readers.links import MODEL_LABELLED, NO_PERSON, NOBODY, PROPOSED_NAME
from lreid_plugins.galleries.database import Gallery
from lreid_plugins.galleries.days import is_named, new_person, note_merged, successor_of
from lreid_plugins.galleries.labels import Label, loosely, read_labels
from lreid_plugins.galleries.schema import STAFF

REVIEWED = "reviewed"
SPLIT_OFF = re.compile(r"new-\d+")
"""The review page's stand-in for an id that does not exist yet."""


def apply_corrections(store: Gallery, file: Path) -> None:
    labels = [_as_spelled(label) for label in read_labels(file, store) if _is_a_decision(label)]
    labels = _with_todays_ids(store, labels)
    changes = [label for label in labels if _changes_something(label)]
    refuse(
        f"{file} has rows from before the gallery's ids changed. Remove them, or correct a new "
        "people.csv:",
        [problem for label in changes for problem in _staleness(store, label)],
    )
    refuse(
        f"In {file}, some names differ only in letter case or in zeros:",
        _near_misses(store, changes),
    )
    if not changes:
        return

    revision = store.fact("revision", 0) + 1
    store.note(revision=revision)
    update = (
        "UPDATE tracks SET person = ?, labelled_by = ?, role = ?, confidence = NULL, "
        "checked_at = ? WHERE id = ?"
    )
    for label in changes:
        track = label.track
        is_a_guess = label.labelled_by.lower() in ("", MODEL_LABELLED)
        labelled_by = REVIEWED if is_a_guess else label.labelled_by
        store.execute(update, (label.person, labelled_by, _role(label), revision, track.id))
    _share_roles(store, changes)
    renamed = [label for label in changes if label.track.person not in (None, label.person)]
    note_merged(
        store,
        {str(label.track.person): label.person for label in renamed if label.person != NOBODY},
    )
    _look_for_the_newly_named(store, changes)


def _is_a_decision(label: Label) -> bool:
    """A row that we wrote is one only if someone has edited it."""
    if label.revision is not None:
        return not label.is_unedited
    return label.labelled_by.lower() != MODEL_LABELLED or label.person != label.track.person


def _as_spelled(label: Label) -> Label:
    """A spreadsheet makes 42 of 0042, which is no correction."""
    current = label.track.person or ""
    is_the_same_number = current[:1].isdecimal() and loosely(current) == loosely(label.person)
    return label._replace(person=current) if is_the_same_number else label


def _with_todays_ids(store: Gallery, labels: Sequence[Label]) -> list[Label]:
    ids: dict[str, str] = {}
    for label in labels:
        if label.person in ids:
            continue
        if SPLIT_OFF.fullmatch(label.person):
            # If the same file is applied again, its new people exist already.
            was_applied = label.revision is not None and label.track.checked_at > label.revision
            ids[label.person] = str(label.track.person) if was_applied else new_person(store)
        elif label.revision is not None and PROPOSED_NAME.fullmatch(label.person):
            ids[label.person] = successor_of(store, label.person) or label.person
    return [label._replace(person=ids.get(label.person, label.person)) for label in labels]


def _role(label: Label) -> str:
    if label.role is not None:
        return label.role
    return label.track.role if label.person == label.track.person else ""


def _changes_something(label: Label) -> bool:
    track = label.track
    return not track.is_checked or (label.person, _role(label)) != (track.person, track.role)


def _staleness(store: Gallery, label: Label) -> list[str]:
    track = label.track
    row = f"row {label.line}: {label.person}"
    checked_since = f"{row}, for a track that someone has checked since, as {track.person}"
    if label.revision is not None:
        return [checked_since] if track.checked_at > label.revision else []
    # Without a stamp, a model-labelled row that differs may as well be old as edited.
    if label.labelled_by.lower() != MODEL_LABELLED:
        return []
    if track.is_checked:
        return [checked_since]
    is_proposed = PROPOSED_NAME.fullmatch(label.person) is not None
    is_in_use = store.column("SELECT 1 FROM tracks WHERE person = ? LIMIT 1", [label.person])
    was_given = (
        is_proposed
        and label.person[1:].isdecimal()
        and int(label.person[1:]) <= store.fact("last_number", 0)
    )
    return [f"{row}, an id that is no longer in use"] if was_given and not is_in_use else []


def _near_misses(store: Gallery, changes: Sequence[Label]) -> list[str]:
    """A name is renamed rightly if none of its tracks keeps the old spelling."""
    changed = {label.track.id for label in changes}
    others = (
        track for track in store.tracks("person NOT GLOB 'p[0-9]*'") if track.id not in changed
    )
    in_use = {str(track.person) for track in others}
    spellings = {loosely(name): name for name in sorted(in_use)}
    problems = []
    for label in changes:
        first = spellings.setdefault(loosely(label.person), label.person)
        if first != label.person and label.person not in in_use:
            problems.append(f"row {label.line}: {label.person} and {first}; spell one person alike")
    return problems


def _share_roles(store: Gallery, changes: Sequence[Label]) -> None:
    """Staff are people, so the mark of one track holds for all of theirs."""
    for label in changes:
        was_staff = label.track.role == STAFF and label.track.person == label.person
        if _role(label) == "" and was_staff:
            store.execute("UPDATE tracks SET role = '' WHERE person = ?", [label.person])
    for person in {label.person for label in changes if _role(label) != NO_PERSON}:
        if store.column("SELECT 1 FROM tracks WHERE person = ? AND role = ?", [person, STAFF]):
            store.execute("UPDATE tracks SET role = ? WHERE person = ?", (STAFF, person))


def _look_for_the_newly_named(store: Gallery, changes: Sequence[Label]) -> None:
    """On the later days that are stored already. The corrected day's other ids stay."""
    after = (store.tracks("id = ?", [label.track.id])[0] for label in changes)
    for site, day in {(track.site, track.day) for track in after if is_named(track) and track.day}:
        later = "SELECT DISTINCT site, day FROM tracks WHERE site = ? AND day > ?"
        store.execute(f"REPLACE INTO days_to_group {later}", (site, day))
