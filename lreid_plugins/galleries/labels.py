"""Tables that give a gallery's tracks their people: people.csv, corrections and the truth."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lreid_plugins._utils import UserError, refuse, write_bytes
from lreid_plugins._utils.escaping import csv_text
from lreid_plugins.data.readers.labels import PLACEHOLDERS
from lreid_plugins.data.readers.links import PROPOSED_NAME, WHOLE_NUMBER
from lreid_plugins.data.readers.manifest_rows import MANIFEST, clean_label
from lreid_plugins.data.readers.table import Kind, Schema, Table
from lreid_plugins.galleries.database import Track

COLUMNS = ("person", "camera", "recording", "tracklet", "start", "end", "labelled_by")
ROLES = ("person", "camera", "recording", "tracklet", "labelled_by")
LABELS = Schema(
    {role: MANIFEST.names[role] for role in ROLES},
    [Kind({"person", "camera", "tracklet"}, {"recording", "labelled_by"})],
)


class Label(NamedTuple):
    track: Track
    person: str
    labelled_by: str
    line: int


def person_name(text: str) -> str:
    name = _unmarked(text)
    return name.lower() if PROPOSED_NAME.fullmatch(name) else name


def _unmarked(text: str) -> str:
    """Without the apostrophe by which `csv_text` marks a cell as text."""
    name = clean_label(text)
    return name[1:] if csv_text(name[1:]) == name else name


def _loosely(*labels: str) -> tuple[str, ...]:
    """A spreadsheet writes 01 as 1, and 18 as 18.0."""
    return tuple(WHOLE_NUMBER.sub(r"\1", label).casefold() for label in labels)


def read_labels(path: Path, tracks: Sequence[Track]) -> list[Label]:
    """A row may leave out its recording, if its camera has only one track of that name."""
    table = Table(path, LABELS)
    if table.header is None:
        raise UserError(f"{path} needs a header with the columns person, camera and tracklet.")
    exact, loose = defaultdict(list), defaultdict(list)
    for track in tracks:
        for recording in (track.recording, ""):
            exact[track.camera, recording, track.tracklet].append(track)
            loose[_loosely(track.camera, recording, track.tracklet)].append(track)

    labels: dict[int, Label] = {}
    problems = []
    for row in table.rows():
        given, camera, recording, tracklet, labelled_by = map(_unmarked, row.cells)
        meant = exact[camera, recording, tracklet] or loose[_loosely(camera, recording, tracklet)]
        where, person = f"row {row.number}: track {tracklet} of {camera}", person_name(given)
        if row.surplus:
            problems.append(f"{where} has more cells than the header; put quotes around the cell")
        elif not meant:
            problems.append(f"{where} is not in the gallery; mend or remove the row")
        elif len(meant) > 1:
            problems.append(f"{where} is in several recordings; give its recording")
        elif not person or person.lower() in PLACEHOLDERS:
            problems.append(f"{where} has no person; fill it in or remove the row")
        else:
            label = Label(meant[0], person, labelled_by, row.number)
            if (first := labels.setdefault(meant[0].id, label)).person != person:
                problems.append(f"{where} has another person in row {first.line}; keep one")
    refuse(f"{path} cannot be used:", problems)
    return list(labels.values())


def write_people(path: Path, tracks: Sequence[Track]) -> None:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(COLUMNS)
    for track in tracks:
        names = map(csv_text, (str(track.person), track.camera, track.recording, track.tracklet))
        times = track.time_text(track.start), track.time_text(track.end)
        writer.writerow([*names, *times, csv_text(str(track.labelled_by))])
    write_bytes(path, text.getvalue().encode())
