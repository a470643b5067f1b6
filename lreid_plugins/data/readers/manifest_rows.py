"""The rows of a manifest, of a track site, or of people.csv."""

import logging
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.listing import IMAGE_SUFFIXES
from lreid_plugins.data.readers.table import HEADER_WITHIN, Kind, Schema, Table
from lreid_plugins.data.record import CLOTHES

log = logging.getLogger(__name__)

SITE_MANIFEST = "manifest.csv"
MANIFEST = Schema(
    {
        "path": (
            "path filepath imagepath imgpath relativepath",
            "file filename image img imagefile imagename photo picture crop",
        ),
        "person": (
            "person personid pid identity identityid",
            "id label name personname subject class",
        ),
        "camera": ("camera cameraid cam camid cameraname", "cid"),
        "split": ("split subset partition", "set"),
        "tracklet": ("tracklet trackletid track trackid", "tid"),
        "frame": ("frame frameid frameindex framenumber",),
        "recording": ("recording",),
        "site": ("manifest", "site"),
        "labelled_by": ("labelledby labeledby",),
        "time": ("time", "timestamp datetime"),
        "box": ("box",),
        CLOTHES: ("clothes clothesid", "clothing clothingid clothid outfit outfitid"),
        "role": ("role",),
    },
    (
        Kind({"path", "person"}, {"camera", "split", "tracklet", "recording", "time", CLOTHES}),
        Kind({"path", "camera", "tracklet"}, {"frame", "recording", "time", "box"}),
        Kind(
            {"person", "camera", "tracklet", "site"}, {"split", "labelled_by", "recording", "role"}
        ),
    ),
)
_SUFFIX, _LABEL = "|".join(map(re.escape, IMAGE_SUFFIXES)), r"[ \t]+([^\s,;|]+)"
PLAIN_ROW = re.compile(rf"\s*(.+?({_SUFFIX})){_LABEL}(?:{_LABEL})?\s*", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    surplus: str
    """What stands beyond the header's last column."""
    path: str = ""
    person: str = ""
    camera: str = ""
    split: str = ""
    tracklet: str = ""
    frame: str = ""
    recording: str = ""
    site: str = ""
    labelled_by: str = ""
    time: str = ""
    box: str = ""
    clothes: str = ""
    role: str = ""
    others: Mapping[str, str] = MappingProxyType({})


def clean_label(text: str) -> str:
    """Differences that nobody can see, such as a no-break space, do not make another person."""
    return sys.intern(" ".join(unicodedata.normalize("NFC", text).split()))


def read_rows(path: Path) -> Iterator[Row]:
    """Paths lead from the file's folder, also where they were written from the one above it."""
    rows = _rows_as_written(path)
    top = list(islice(rows, 1))
    written = top[0].path.replace("\\", "/") if top else ""
    folder = path.absolute().parent
    if os.path.isfile(folder / written) or not os.path.isfile(folder.parent / written):  # noqa: PTH113
        yield from chain(top, rows)
    else:
        yield from (row._replace(path=row.path and f"../{row.path}") for row in chain(top, rows))


def _rows_as_written(path: Path) -> Iterator[Row]:
    table = Table(path, MANIFEST)
    if table.header is None:
        yield from _plain_rows(table)
        return
    header = table.header.cells
    if (others := table.other_columns(header)) and "site" not in table.columns(header):
        # A misspelt camera would be among them.
        log.warning("%s: these columns are only attributes: %s.", path.name, ", ".join(others))
    for row in table.rows():
        yield Row._make((row.number, row.surplus, *row.cells, row.others))


def header_cells(path: Path) -> list[str]:
    header = Table(path, MANIFEST).header
    return header.cells if header else []


def _plain_rows(table: Table) -> Iterator[Row]:
    """A list of `path person [camera]`, with spaces and no header."""
    path = table.path
    first = next((n for n, line in enumerate(table.top) if PLAIN_ROW.fullmatch(line)), None)
    for line in table.split(table.top[:first]):
        roles = MANIFEST.roles(line.cells) & {"path", "person"}
        if len(line.cells) > 1 and roles:
            (lacking,) = {"path", "person"} - roles
            names = " or ".join(MANIFEST.names[lacking][0].split()[:3])
            advice = f"Name one of them {names}."
            if lacking == "person":
                advice += " Tracks without people need a camera and a tracklet."
            raise UserError(
                f"{path} has no {lacking} column among {', '.join(line.cells)}. {advice}"
            )
    if first is None:
        headers = [line.cells for line in table.split(table.top) if MANIFEST.roles(line.cells)]
        if headers and len(headers[0]) > 1:
            raise UserError(
                f"{path} has no path and no person column among {', '.join(headers[0])}. Give the "
                "images a column `path`, and their people a column `person`."
            )
        raise UserError(
            f"{path} has no header in its first {HEADER_WITHIN} rows. It needs the columns `path` "
            "and `person` (or id, pid, identity, label), and may have camera, split and tracklet. "
            "A list without a header has `path person camera` in each row, with spaces. Save it "
            "as UTF-8 text or CSV."
        )
    for number, text in enumerate(table.lines(), start=1):
        if match := PLAIN_ROW.fullmatch(text):
            yield Row(number, "", match[1], match[3], match[4] or "")
        elif text.strip() and (number > first or text.split()[0].lower().endswith(IMAGE_SUFFIXES)):
            raise UserError(
                f"{path}, row {number}: not `path person` or `path person camera`. Mend or remove "
                "it."
            )
