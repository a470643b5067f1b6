"""A user's table, read by its columns' names, however a spreadsheet or an editor saved it."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from pathlib import Path
from typing import NamedTuple

from lreid_plugins._utils import UserError, read_text
from lreid_plugins.data.readers.labels import squash

MAX_BYTES = 512 << 20
MAX_ROWS = 5_000_000
MAX_LINE = 32_768
HEADER_WITHIN = 50


class Kind(NamedTuple):
    """The roles that one kind of table needs, and those that it may have."""

    needed: set[str]
    optional: set[str]


@dataclass(frozen=True)
class Schema:
    names: Mapping[str, Sequence[str]]
    """For each role, tiers of names with spaces between them. An earlier tier wins."""
    kinds: Sequence[Kind]
    """The first that fits a header is taken."""
    delimiters: str = ",;\t|"

    def roles(self, cells: Sequence[str]) -> set[str]:
        given = set(map(squash, cells))
        return {role for role, tiers in self.names.items() if given & set(" ".join(tiers).split())}

    def usable_roles(self, cells: Sequence[str]) -> set[str]:
        """Empty unless the cells are a header."""
        roles = self.roles(cells)
        for kind in self.kinds:
            if kind.needed <= roles:
                return roles & (kind.needed | kind.optional)
        return set()


class Line(NamedTuple):
    number: int
    delimiter: str
    cells: list[str]


class TableRow(NamedTuple):
    number: int
    surplus: str
    """What stands beyond the header's last column."""
    cells: list[str]
    """One for each of the schema's roles, in their order. It is empty if the table lacks it."""
    others: dict[str, str]
    """The cells of the columns that have no role, by their headings."""


class Table:
    """Its rows can be read once."""

    def __init__(self, path: Path, schema: Schema) -> None:
        self.path, self.schema = path, schema
        text = read_text(path, MAX_BYTES)
        if text.count("\n") > MAX_ROWS:
            raise UserError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Divide it.")
        # Bytes take a quarter of the memory that StringIO would.
        self._rest = _bounded(path, io.BytesIO(text.encode()))
        self.top = list(islice(self._rest, HEADER_WITHIN))
        """The lines that may hold the header."""
        headers = (line for line in self.split(self.top) if schema.usable_roles(line.cells))
        self.header = next(headers, None)

    def split(self, lines: Sequence[str]) -> Iterator[Line]:
        """Each line by each delimiter. NumPy and others write a header as a comment."""
        for (number, line), delimiter in product(enumerate(lines, start=1), self.schema.delimiters):
            reader = csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True)
            yield Line(number, delimiter, [cell.strip() for cell in next(reader, [])])

    def lines(self) -> Iterator[str]:
        return chain(self.top, self._rest)

    def columns(self, header: Sequence[str]) -> dict[str, int]:
        """The place of each role that the header has."""
        columns, usable = {}, self.schema.usable_roles(header)
        for role in (role for role in self.schema.names if role in usable):
            for tier in self.schema.names[role]:
                places = [n for n, cell in enumerate(header) if squash(cell) in tier.split()]
                if len(places) > 1:
                    names = " and ".join(repr(header[place]) for place in places)
                    raise UserError(
                        f"{self.path}: {names} could each be the {role}. Name only one `{role}`."
                    )
                if places:
                    columns[role] = places[0]
                    break
        return columns

    def other_columns(self, header: Sequence[str]) -> dict[str, int]:
        """The place of each column without a role, by its heading in lower case."""
        used = self.columns(header).values()
        return {cell.lower(): n for n, cell in enumerate(header) if cell and n not in used}

    def rows(self) -> Iterator[TableRow]:
        """Those below the header that are not empty."""
        assert self.header is not None
        first, delimiter, header = self.header
        places, others = self._places(header), self.other_columns(header)
        lines = islice(self.lines(), first, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                known = [cells[p] if p is not None and p < len(cells) else "" for p in places]
                is_data = "." in known[0] or known[0].isdigit()
                if not is_data and self.schema.usable_roles(cells):  # Two files were joined.
                    header, places, others = cells, self._places(cells), self.other_columns(cells)
                elif any(cells):
                    surplus = "".join(cells[len(header) :])
                    rest = {name: cells[p] for name, p in others.items() if p < len(cells)}
                    yield TableRow(first + reader.line_num, surplus, known, rest)
        except csv.Error as error:
            raise UserError(
                f"{self.path}, row {first + reader.line_num}: {error}. Check the quotes up to "
                "there."
            ) from error

    def _places(self, header: Sequence[str]) -> list[int | None]:
        columns = self.columns(header)
        return [columns.get(role) for role in self.schema.names]


def _bounded(path: Path, content: io.BytesIO) -> Iterator[str]:
    for number, line in enumerate(content, start=1):
        if len(line) > MAX_LINE:
            raise UserError(f"{path}, row {number}: longer than the limit of {MAX_LINE:,} bytes.")
        yield line.decode()
