"""A user's CSV manifest as a domain, however a spreadsheet or an editor saved it."""

import csv
import io
import logging
import posixpath
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

from lreid_plugins._utils import UserError, absolute, read_text, refuse
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.readers.labels import (
    PLACEHOLDERS,
    SPLIT_NAMES,
    UNSPLIT,
    Reading,
    assemble,
    squash,
)
from lreid_plugins.data.readers.layout import read_name
from lreid_plugins.data.readers.listing import HIDDEN, IMAGE_SUFFIXES, LeftOut
from lreid_plugins.data.record import Record

log = logging.getLogger(__name__)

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
}
LITTER = re.compile(r"(^|/)(thumbs\.db|desktop\.ini|\.ds_store|\._[^/]*)$", re.IGNORECASE)
_SUFFIX, _LABEL = "|".join(map(re.escape, IMAGE_SUFFIXES)), r"[ \t]+([^\s,;|]+)"
PLAIN_ROW = re.compile(rf"\s*(.+?({_SUFFIX})){_LABEL}(?:{_LABEL})?\s*", re.IGNORECASE)
ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


def read_manifest(path: Path, name: str | None, settings: DataSettings) -> dict[str, Any]:
    path = absolute(path)
    listing = _Listing(path)
    for line, cells in _rows(path):
        listing.add(line, *cells)
    parts = listing.finish()
    domain = assemble(
        path.stem if name is None else name,
        path.parent,
        parts,
        settings,
        Reading(listing.layout(), listing.left_out),
    )
    return domain | {"listed_in": (path, listing.lines)}


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its path, person, camera, split, tracklet and surplus cells."""
    text = read_text(path, MAX_BYTES)
    if text.count("\n") > MAX_ROWS:
        raise UserError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Divide it.")
    # Bytes take a quarter of the memory that StringIO would.
    lines = _bounded(path, io.BytesIO(text.encode()))
    del text
    top = list(islice(lines, HEADER_WITHIN))
    if not (found := _find_header(top)):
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
            if "." not in known[0] and len(_roles(cells) & {"path", "person"}) == 2:
                if cells != header:  # Two manifests were joined.
                    header, columns = cells, _columns(path, cells)
            elif any(cells):
                yield first + reader.line_num, [*known, "".join(cells[len(header) :])]
    except csv.Error as error:
        raise UserError(
            f"{path}, row {first + reader.line_num}: {error}. Check the quotes up to there."
        ) from error


def _bounded(path: Path, content: io.BytesIO) -> Iterator[str]:
    for number, line in enumerate(content, start=1):
        if len(line) > MAX_LINE:
            raise UserError(f"{path}, row {number}: longer than the limit of {MAX_LINE:,} bytes.")
        yield line.decode()


def _roles(cells: Sequence[str]) -> set[str]:
    names = set(map(squash, cells))
    return {role for role, tiers in HEADERS.items() if names & set(" ".join(tiers).split())}


def _readings(top: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    for (number, line), delimiter in product(enumerate(top, start=1), DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        yield number, delimiter, [cell.strip() for cell in cells]


def _find_header(top: Sequence[str]) -> tuple[int, str, list[str]] | None:
    return next((found for found in _readings(top) if {"path", "person"} <= _roles(found[2])), None)


def _plain_rows(
    path: Path, top: Sequence[str], rest: Iterator[str]
) -> Iterator[tuple[int, list[str]]]:
    """A list of `path person [camera]`, with spaces and no header."""
    first = next((n for n, line in enumerate(top) if PLAIN_ROW.fullmatch(line)), None)
    for _, _, cells in _readings(top[:first]):
        if len(cells) > 1 and (roles := _roles(cells) & {"path", "person"}):
            (lacking,) = {"path", "person"} - roles
            raise UserError(
                f"{path} has no {lacking} column among {', '.join(cells)}. Name one of them "
                f"{' or '.join(HEADERS[lacking][0].split()[:3])}."
            )
    if first is None:
        raise UserError(
            f"{path} has no header in its first {HEADER_WITHIN} rows. It needs the columns `path` "
            "and "
            "`person` (or id, pid, identity, label), and may have camera, split and tracklet. "
            "A list without a header has `path person camera` in each row, with spaces."
        )
    for number, line in enumerate(chain(top, rest), start=1):
        if match := PLAIN_ROW.fullmatch(line):
            yield number, [match[1], match[3], match[4] or "", "", "", ""]
        elif line.strip() and (number > first or line.split()[0].lower().endswith(IMAGE_SUFFIXES)):
            raise UserError(
                f"{path}, row {number}: not `path person` or `path person camera`. Mend or remove "
                "it."
            )


def _columns(path: Path, header: Sequence[str]) -> list[int | None]:
    columns = []
    for role, tiers in HEADERS.items():
        matches = ([i for i, c in enumerate(header) if squash(c) in tier.split()] for tier in tiers)
        found = next(filter(None, matches), [])
        if len(found) > 1:
            names = " and ".join(repr(header[index]) for index in found)
            raise UserError(f"{path}: {names} could each be the {role}. Name only one `{role}`.")
        columns.append(found[0] if found else None)
    if ignored := [cell for index, cell in enumerate(header) if cell and index not in columns]:
        log.warning("%s: these columns are not used: %s.", path.name, ", ".join(ignored))
    return columns


class _Listing:
    """Collects the rows, and everything that is wrong with them."""

    def __init__(self, path: Path) -> None:
        self.path, self._prefix = path, path.parent.as_posix() + "/"
        self.lines: dict[str, int] = {}
        self._parts: dict[str, dict[str, Record]] = defaultdict(dict)
        self._problems: list[tuple[int, str]] = []
        self.left_out: LeftOut = defaultdict(list)
        self._splits = {"": UNSPLIT}

    def add(
        self,
        line: int,
        file: str,
        person: str,
        camera: str,
        split: str,
        tracklet: str,
        surplus: str,
    ) -> None:
        if LITTER.search(file := file.replace("\\", "/")):
            self.left_out[HIDDEN].append(file)
            return
        if tracklet.lower() in PLACEHOLDERS:
            tracklet = ""
        if split not in self._splits and squash(split) in SPLIT_NAMES:
            self._splits[split] = SPLIT_NAMES[squash(split)]
        if surplus:
            problem = "more cells than the header has; put quotes around a cell with a separator"
        elif not file or not person:
            problem = f"no {'person' if file else 'path'}; fill it in or remove the row"
        elif split not in self._splits:
            problem = f"the split {split!r} is not train, val, query, gallery or test"
        elif ROUNDED_NUMBER.fullmatch(person):
            problem = f"a spreadsheet has rounded the person to {person}; format the column as text"
        else:
            file = posixpath.normpath(file).removeprefix(self._prefix)
            record = Record(file, _label(person), _label(camera) or None, _label(tracklet) or None)
            problem = self._place(line, record, self._splits[split])
        if problem:
            self._problems.append((line, problem))

    def _place(self, line: int, record: Record, split: str) -> str:
        first = self.lines.setdefault(record.path, line)
        for other, records in self._parts.items() if first != line else ():
            earlier = records.get(record.path)
            # A query may be in the gallery as well: it never counts as its own match.
            both_test = {split, other} == {"query", "gallery"}
            if earlier and (earlier != record or not (split == other or both_test)):
                return f"{record.path} is also in row {first}, with other values; keep one"
        self._parts[split][record.path] = record
        return ""

    def finish(self) -> dict[str, list[Record]]:
        parts = {split: list(records.values()) for split, records in self._parts.items()}
        everything = [record for records in parts.values() for record in records]
        if len(parts) > 1:
            self._note(parts.get(UNSPLIT, ()), "no split, though other rows have one")
        if any(record.camera is not None for record in everything):
            lacking = [record for record in everything if record.camera is None]
            self._note(lacking, "no camera, though other rows have one")
        trained = {record[1:] for record in parts.get("train", ()) if record.tracklet}
        tested = (r for split, records in parts.items() if split != "train" for r in records)
        divided = [record for record in tested if trained and record[1:] in trained]
        self._note(divided, "its tracklet is in the training split too")
        if self._problems:  # Images are otherwise looked at later; tell everything in one go.
            absent = [r for r in everything if not (self.path.parent / r.path).is_file()]
            self._note(absent, "no such image file")
        refuse(
            f"{self.path} cannot be used:",
            [
                f"{self.path.name}, row {line}: {problem}"
                for line, problem in sorted(self._problems)
            ],
        )
        if not everything:
            raise UserError(f"{self.path} lists no images. Add a row for each.")
        if everything[0].camera is None and all(
            read_name(r.path.rpartition("/")[2]) for r in everything
        ):
            log.warning(
                "%s has no camera column, so the same-camera rule is off and scores are too high. "
                "Its file names seem to hold cameras: copy them into a column named camera, or "
                "give the images' folder instead.",
                self.path.name,
            )
        return parts

    def layout(self) -> str:
        records = [record for part in self._parts.values() for record in part.values()]
        more = [role for role in ("camera", "tracklet") if any(getattr(r, role) for r in records)]
        more += ["split"] if UNSPLIT not in self._parts else []
        return f"a manifest of {', '.join(['path', 'person', *more])}"

    def _note(self, records: Sequence[Record], problem: str) -> None:
        self._problems += [(self.lines[r.path], f"{r.path}: {problem}") for r in records]


def _label(text: str) -> str:
    """Differences that nobody can see, such as a no-break space, do not make another person."""
    return sys.intern(" ".join(unicodedata.normalize("NFC", text).split()))
