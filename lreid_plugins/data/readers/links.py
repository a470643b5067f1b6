"""people.csv as a domain. It has a row for each track, and names the manifest of its crops."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lreid_plugins._utils import UserError, absolute
from lreid_plugins._utils.escaping import csv_text
from lreid_plugins.data.readers.listing import LeftOut
from lreid_plugins.data.readers.manifest_rows import Row, clean_label, read_rows
from lreid_plugins.data.record import in_recording

MODEL_LABELLED = "model-labelled"
NOBODY, NO_PERSON = "nobody", "no person"
"""The person and the role of a track that shows no one."""
PROPOSED_NAME = re.compile(r"p\d+|t\d+-[0-9a-z]{8}", re.IGNORECASE)
"""An id that was made up: by the grouping, or by the review page of release 0.2."""
WHOLE_NUMBER = re.compile(r"(?<![^/])0*(\d+)(?:[.,]0*)?$")


class _Track(NamedTuple):
    camera: str
    tracklet: str

    @classmethod
    def of(cls, row: Row) -> "_Track":
        """A spreadsheet may or may not keep the apostrophe that marks a cell as text."""
        camera, tracklet = (csv_text(clean_label(text)) for text in (row.camera, row.tracklet))
        return cls(camera, in_recording(clean_label(row.recording), tracklet))

    def as_numbers(self) -> "_Track":
        """A spreadsheet writes 01 as 1, and 18 as 18.0."""
        return _Track(*(WHOLE_NUMBER.sub(r"\1", text) for text in self))


def names_by_a_model(labels: Sequence[Row]) -> frozenset[str]:
    """A row that was checked and found right still has the name that was made up."""
    return frozenset(
        clean_label(row.person)
        for row in labels
        if row.labelled_by.lower() == MODEL_LABELLED or PROPOSED_NAME.fullmatch(row.person)
    )


def labelled_crops(path: Path, labels: Sequence[Row], left_out: LeftOut) -> Iterator[Row]:
    """A row for each crop of the tracks that `labels`, the rows of the file `path`, name."""
    by_manifest = defaultdict(list)
    for row in labels:
        if row.person.lower() != NOBODY and row.role.lower() != NO_PERSON:
            by_manifest[row.site].append(row)
    for manifest, rows in by_manifest.items():
        if not manifest:
            raise UserError(
                f"{path}, row {rows[0].line}: no manifest says where this track's crops are. A "
                "live track has none. Remove the row, or give the manifest's path from this file."
            )
        site = absolute(path.parent / manifest.replace("\\", "/"))
        yield from _crops_of(path, site, rows, left_out)


def _crops_of(path: Path, site: Path, labels: Sequence[Row], left_out: LeftOut) -> Iterator[Row]:
    crops: dict[_Track, list[Row]] = defaultdict(list)
    for crop in read_rows(site):
        place = Path(os.path.relpath(site.parent / crop.path, path.parent)).as_posix()
        crops[_Track.of(crop)].append(crop._replace(path=place))
    spellings = defaultdict(list)
    for track in crops:
        spellings[track.as_numbers()].append(track)

    for row in labels:
        track = _Track.of(row)
        meant = [track] if track in crops else spellings[track.as_numbers()]
        if len(meant) != 1:
            raise UserError(
                f"{path}, row {row.line}: {site} has no track {row.tracklet} of {row.camera} from "
                "the import that this file was made for. If the camera was imported again, its "
                "tracks are now other people: write people.csv anew. If the track was erased, "
                "remove the row. Your own manifest needs a column `recording`."
            )
        if meant[0] not in crops:
            raise UserError(
                f"{path}, row {row.line}: track {row.tracklet} of {row.camera} is listed twice. "
                "Remove one of its rows."
            )
        for crop in crops.pop(meant[0]):
            yield crop._replace(
                line=row.line, surplus=row.surplus, person=row.person, split=row.split
            )
    if crops:
        left_out["of tracks that have no row"] += [
            c.path for of_track in crops.values() for c in of_track
        ]
