"""Tables that give a gallery's tracks their people: people.csv, corrections and the truth."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from lreid_plugins._utils import UserError, digest, refuse
from lreid_plugins._utils.escaping import csv_text
from lreid_plugins.data.readers.labels import PLACEHOLDERS
from lreid_plugins.data.readers.links import (
    MODEL_LABELLED,
    NO_PERSON,
    NOBODY,
    PROPOSED_NAME,
    WHOLE_NUMBER,
)
from lreid_plugins.data.readers.manifest_rows import MANIFEST, clean_label
from lreid_plugins.data.readers.table import Kind, Schema, Table
from lreid_plugins.galleries.database import Gallery
from lreid_plugins.galleries.schema import STAFF, Track
from lreid_plugins.galleries.storing import was_erased
from lreid_plugins.tracks.site import TrackName

COLUMNS = (
    "person",
    "camera",
    "recording",
    "tracklet",
    "start",
    "end",
    "labelled_by",
    "role",
    "manifest",
    "stamp",
)
ROLES = ("person", "camera", "recording", "tracklet", "labelled_by", "role")
LABELS = Schema(
    {role: MANIFEST.names[role] for role in ROLES} | {"stamp": ("stamp",)},
    [Kind({"person", "camera", "tracklet"}, {"recording", "labelled_by", "role", "stamp"})],
)
STAMP = re.compile(r"r(\d+)-(\w+)")


class Label(NamedTuple):
    track: Track
    person: str
    labelled_by: str
    role: str | None
    """None if the table has no such column."""
    line: int
    revision: int | None
    """The gallery's, when we wrote the row."""
    is_unedited: bool


def stamp(revision: int, person: str, labelled_by: str, role: str) -> str:
    """It tells when a row was written, and whether someone has edited it since."""
    return f"r{revision}-{digest(_as_a_number(person), labelled_by, role)[:6]}"


def person_name(text: str) -> str:
    name = _unmarked(text)
    return name.lower() if PROPOSED_NAME.fullmatch(name) else name


def _unmarked(text: str) -> str:
    """Without the apostrophe by which `csv_text` marks a cell as text."""
    name = clean_label(text)
    return name[1:] if csv_text(name[1:]) == name else name


def _as_a_number(label: str) -> str:
    """A spreadsheet writes 01 as 1, and 18 as 18.0."""
    return WHOLE_NUMBER.sub(r"\1", label)


def loosely(label: str) -> str:
    return _as_a_number(label).casefold()


def read_labels(path: Path, store: Gallery) -> list[Label]:
    """Rows of erased tracks are passed over.

    A row may leave out its recording, if its camera has only one track of that name.
    """
    table = Table(path, LABELS)
    if table.header is None:
        raise UserError(f"{path} needs a header with the columns person, camera and tracklet.")
    has_roles = "role" in table.columns(table.header.cells)
    tracks = _Tracks(store)
    labels: dict[int, Label] = {}
    problems = []
    for row in table.rows():
        given, camera, recording, tracklet, labelled_by, role, stamped = map(_unmarked, row.cells)
        name = TrackName(camera, recording, tracklet)
        person = person_name(given)
        role = _role(role)
        if person.lower() == NOBODY or role == NO_PERSON:
            person, role = NOBODY, NO_PERSON
        written = STAMP.fullmatch(stamped)
        revision = int(written[1]) if written else None
        is_unedited = stamp(revision or 0, person, labelled_by, role) == stamped
        meant = tracks.meant_by(name)
        where = f"row {row.number}: track {tracklet} of {camera}"
        is_a_guess = labelled_by.lower() == MODEL_LABELLED and not written
        if not meant and (is_unedited or is_a_guess or tracks.was_erased(name)):
            continue
        if row.surplus:
            problems.append(f"{where} has more cells than the header; put quotes around the cell")
        elif not meant:
            problems.append(f"{where} is not in the gallery; mend or remove the row")
        elif len(meant) > 1:
            problems.append(f"{where} is in several recordings; give its recording")
        elif not person or person.lower() in PLACEHOLDERS:
            problems.append(f"{where} has no person; fill it in or remove the row")
        elif role not in ("", STAFF, NO_PERSON):
            problems.append(f"{where} has the role {role!r}; write {STAFF}, {NO_PERSON} or nothing")
        else:
            stated = role if has_roles or role else None
            label = Label(meant[0], person, labelled_by, stated, row.number, revision, is_unedited)
            first = labels.setdefault(meant[0].id, label)
            if first.person != person:
                problems.append(f"{where} has another person in row {first.line}; keep one")
    refuse(f"{path} cannot be used:", problems)
    return list(labels.values())


def _role(text: str) -> str:
    role = " ".join(re.split(r"[\s_-]+", text.lower())).strip()
    return {"visitor": "", NOBODY: NO_PERSON}.get(role, role)


class _Tracks:
    """The gallery's tracks by their names, also as a spreadsheet has changed those."""

    def __init__(self, store: Gallery) -> None:
        self.store = store

    def meant_by(self, name: TrackName) -> list[Track]:
        exact = self.store.track_named(name)
        if exact:
            return [exact]
        return self._index.get(name) or self._index.get(tuple(map(loosely, name)), [])

    def was_erased(self, name: TrackName) -> bool:
        return was_erased(self.store, name)

    @cached_property
    def _index(self) -> dict[tuple[str, ...], list[Track]]:
        index = defaultdict(list)
        for track in self.store.tracks():
            names = track.name, track.name._replace(recording="")
            for key in {*names, *(tuple(map(loosely, name)) for name in names)}:
                index[key].append(track)
        return index


def people_table(tracks: Sequence[Track], manifests: Mapping[int, str], revision: int) -> bytes:
    """`manifests` has each one's path from the table's folder."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for track in tracks:
        person = str(track.person)
        labelled_by = str(track.labelled_by)
        names = map(csv_text, (person, *track.name))
        times = track.time_text(track.start), track.time_text(track.end)
        manifest = csv_text(manifests.get(track.manifest or 0, ""))
        mark = stamp(revision, person, labelled_by, track.role)
        writer.writerow([*names, *times, csv_text(labelled_by), track.role, manifest, mark])
    return text.getvalue().encode()


def without_tracks(table: bytes, names: Collection[TrackName]) -> bytes:
    """An unedited `people_table`, less the rows of these tracks."""
    gone = {tuple(map(csv_text, name)) for name in names}
    text = io.StringIO()
    rows = csv.reader(io.StringIO(table.decode(), newline=""))
    csv.writer(text).writerows(row for row in rows if tuple(row[1:4]) not in gone)
    return text.getvalue().encode()
