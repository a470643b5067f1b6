"""The rows of a user's CSV file, however a spreadsheet or an editor saved it."""

import csv
import io
import logging
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import NamedTuple

from lreid_plugins._utils import UserError, read_text
from lreid_plugins.data.readers.labels import squash
from lreid_plugins.data.readers.listing import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

SITE_MANIFEST = "manifest.csv"
MAX_BYTES = 512 << 20
MAX_ROWS = 5_000_000
MAX_LINE = 32_768
HEADER_WITHIN = 50
DELIMITERS = ",;\t|"
# For each column: names that can only mean it, then names that mean it if none of those is there.
HEADERS = {
    "path": (
        "path filepath imagepath imgpath relativepath",
        "file filename image img imagefile imagename photo picture crop",
    ),
    "person": ("person personid pid identity identityid", "id label name personname subject class"),
    "camera": ("camera cameraid cam camid cameraname", "cid"),
    "split": ("split subset partition", "set"),
    "tracklet": ("tracklet trackletid track trackid", "tid"),
    "frame": ("frame frameid frameindex framenumber", ""),
    "site": ("site", ""),
    "labelled_by": ("labelledby labeledby", ""),
}
# Each kind of table: the columns that it needs, and those that it may have. The first that fits.
KINDS = (
    ({"path", "person"}, {"camera", "split", "tracklet"}),
    ({"path", "camera", "tracklet"}, {"frame"}),
    ({"person", "camera", "tracklet", "site"}, {"split", "labelled_by"}),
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
    site: str = ""
    labelled_by: str = ""


def clean_label(text: str) -> str:
    """Differences that nobody can see, such as a no-break space, do not make another person."""
    return sys.intern(" ".join(unicodedata.normalize("NFC", text).split()))


def read_rows(path: Path, only: Sequence[str] = ()) -> Iterator[Row]:
    """With `only`, a table that has any other column is refused."""
    top, lines = _lines(path)
    found = _find_header(top)
    if only and not (found and {squash(cell) for cell in found[2] if cell} == set(only)):
        raise UserError(
            f"{path} has other columns than {', '.join(only)}, so it is left as it is. Choose "
            "another folder."
        )
    if not found:
        yield from _plain_rows(path, top, lines)
        return
    first, delimiter, header = found
    lines = chain(top[first:], lines)
    columns = _columns(path, header)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            known = [cells[c] if c is not None and c < len(cells) else "" for c in columns]
            if "." not in known[0] and _usable_roles(cells):
                if cells != header:  # Two manifests were joined.
                    header, columns = cells, _columns(path, cells)
            elif any(cells):
                yield Row(first + reader.line_num, "".join(cells[len(header) :]), *known)
    except csv.Error as error:
        raise UserError(
            f"{path}, row {first + reader.line_num}: {error}. Check the quotes up to there."
        ) from error


def header_roles(path: Path) -> set[str]:
    found = _find_header(_lines(path)[0])
    return _roles(found[2]) if found else set()


def _lines(path: Path) -> tuple[list[str], Iterator[str]]:
    """Those that may hold the header, and the rest."""
    text = read_text(path, MAX_BYTES)
    if text.count("\n") > MAX_ROWS:
        raise UserError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Divide it.")
    # Bytes take a quarter of the memory that StringIO would.
    lines = _bounded(path, io.BytesIO(text.encode()))
    return list(islice(lines, HEADER_WITHIN)), lines


def _bounded(path: Path, content: io.BytesIO) -> Iterator[str]:
    for number, line in enumerate(content, start=1):
        if len(line) > MAX_LINE:
            raise UserError(f"{path}, row {number}: longer than the limit of {MAX_LINE:,} bytes.")
        yield line.decode()


def _roles(cells: Sequence[str]) -> set[str]:
    names = set(map(squash, cells))
    return {role for role, tiers in HEADERS.items() if names & set(" ".join(tiers).split())}


def _usable_roles(cells: Sequence[str]) -> set[str]:
    """Empty unless the cells are a header."""
    roles = _roles(cells)
    return next((needed | optional for needed, optional in KINDS if needed <= roles), set())


def _readings(top: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    for (number, line), delimiter in product(enumerate(top, start=1), DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        yield number, delimiter, [cell.strip() for cell in cells]


def _find_header(top: Sequence[str]) -> tuple[int, str, list[str]] | None:
    return next((found for found in _readings(top) if _usable_roles(found[2])), None)


def _plain_rows(path: Path, top: Sequence[str], rest: Iterator[str]) -> Iterator[Row]:
    """A list of `path person [camera]`, with spaces and no header."""
    first = next((n for n, line in enumerate(top) if PLAIN_ROW.fullmatch(line)), None)
    for _, _, cells in _readings(top[:first]):
        if len(cells) > 1 and (roles := _roles(cells) & {"path", "person"}):
            (lacking,) = {"path", "person"} - roles
            raise UserError(
                f"{path} has no {lacking} column among {', '.join(cells)}. Name one of them "
                f"{' or '.join(HEADERS[lacking][0].split()[:3])}."
                + " Tracks without people need a camera and a tracklet."
                * (lacking == "person")
            )
    if first is None:
        raise UserError(
            f"{path} has no header in its first {HEADER_WITHIN} rows. It needs the columns `path` "
            "and `person` (or id, pid, identity, label), and may have camera, split and tracklet. "
            "A list without a header has `path person camera` in each row, with spaces."
        )
    for number, line in enumerate(chain(top, rest), start=1):
        if match := PLAIN_ROW.fullmatch(line):
            yield Row(number, "", match[1], match[3], match[4] or "")
        elif line.strip() and (number > first or line.split()[0].lower().endswith(IMAGE_SUFFIXES)):
            raise UserError(
                f"{path}, row {number}: not `path person` or `path person camera`. Mend or remove "
                "it."
            )


def _columns(path: Path, header: Sequence[str]) -> list[int | None]:
    columns, usable = [], _usable_roles(header)
    for role, tiers in HEADERS.items():
        matches = ([i for i, c in enumerate(header) if squash(c) in tier.split()] for tier in tiers)
        found = next(filter(None, matches), []) if role in usable else []
        if len(found) > 1:
            names = " and ".join(repr(header[index]) for index in found)
            raise UserError(f"{path}: {names} could each be the {role}. Name only one `{role}`.")
        columns.append(found[0] if found else None)
    ignored = [cell for index, cell in enumerate(header) if cell and index not in columns]
    if ignored and "site" not in usable:
        log.warning("%s: these columns are not used: %s.", path.name, ", ".join(ignored))
    return columns
