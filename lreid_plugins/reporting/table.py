"""A table, and its forms on the terminal and as Markdown, CSV and LaTeX."""

import csv
import io
import math
import statistics
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from lreid_plugins._utils.escaping import csv_text, latex_text, markdown_text

UNDEFINED = "–"


@dataclass(frozen=True)
class Measure:
    value: float
    spread: float | None = None
    signed: bool = False
    decimals: int = 1

    def __str__(self) -> str:
        value = round(self.value, self.decimals) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        sign = "+" if self.signed else ""
        text = f"{value:{sign}.{self.decimals}f}".replace("-", "−")
        return text if self.spread is None else f"{text} ± {self.spread:.{self.decimals}f}"


Cell = str | int | Measure | None


def measure(values: Collection[float], scale: float = 100) -> Measure | None:
    """The mean and sample standard deviation. One value has no spread."""
    if not values:
        return None
    spread = scale * statistics.stdev(values) if len(values) > 1 else None
    return Measure(scale * statistics.fmean(values), spread)


def amount(values: Collection[float], scale: float) -> Measure | None:
    """As `measure`, for a cost. It keeps two digits however small it is, and a spread of 0 goes."""
    found = measure(values, scale)
    if found is None or found.value <= 0:
        return found
    decimals = max(1, 1 - math.floor(math.log10(found.value)))
    return Measure(found.value, found.spread or None, decimals=decimals)


def paired_difference(first: dict[int, float], second: dict[int, float]) -> Measure | None:
    """The mean difference over the seeds that both have, and half its 95% t-interval."""
    from scipy.stats import t

    gaps = [100 * (first[seed] - second[seed]) for seed in first if seed in second]
    if len(gaps) < 2:
        return Measure(gaps[0], signed=True) if gaps else None
    half = float(t.ppf(0.975, len(gaps) - 1)) * statistics.stdev(gaps) / math.sqrt(len(gaps))
    return Measure(statistics.fmean(gaps), half, signed=True)


def percent(value: float | None) -> Measure | None:
    return None if value is None else Measure(100 * value)


def best_cells(
    rows: Sequence[Sequence[Cell]], ranked: Sequence[int], pick: Mapping[int, Callable[..., float]]
) -> set[tuple[int, int]]:
    """Among the `ranked` rows, by what is printed. `pick` has min or max for each column."""
    found = set()
    for column, choose in pick.items():
        cells = {row: rows[row][column] for row in ranked}
        values = {row: round(c.value, 1) for row, c in cells.items() if isinstance(c, Measure)}
        if len(values) > 1:
            best = choose(values.values())
            found |= {(row, column) for row, value in values.items() if value == best}
    return found


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = field(default_factory=list)
    best: Collection[tuple[int, int]] = ()
    """The row and column of each cell that the page marks as its column's best."""

    def texts(self) -> list[list[str]]:
        return [[UNDEFINED if cell is None else str(cell) for cell in row] for row in self.rows]

    def print(self) -> None:
        table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for place, column in enumerate(self.columns):
            table.add_column(Text(column), justify="right" if place else "left", no_wrap=True)
        for row in self.texts():
            table.add_row(*map(Text, row))
        # Wide enough for any table: a line that wraps is better than a number that is cut off.
        console = Console(file=sys.stdout, width=1000, highlight=False)
        console.print(Text(self.title, style="bold"), table, *map(Text, self.notes), "", sep="\n")

    def markdown(self) -> str:
        lines = [[markdown_text(text) for text in row] for row in (self.columns, *self.texts())]
        lines.insert(1, ["---", *["---:"] * (len(self.columns) - 1)])
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        parts = [f"**{markdown_text(self.title)}**", body, *map(markdown_text, self.notes)]
        return "\n\n".join(parts) + "\n"

    def csv(self) -> str:
        """Numbers stay numbers, with each spread in a column of its own."""
        with_spread = [
            any(isinstance(cell, Measure) and cell.spread is not None for cell in column)
            for column in zip(*self.rows, strict=True)
        ]
        header = []
        for name, has_spread in zip(self.columns, with_spread, strict=True):
            header += [name, f"{name} ±"] if has_spread else [name]

        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*map(csv_text, header), "notes"])
        for place, row in enumerate(self.rows):
            fields: list[object] = []
            for cell, has_spread in zip(row, with_spread, strict=True):
                value, spread = _csv_fields(cell)
                fields += [value, spread] if has_spread else [value]
            writer.writerow([*fields, csv_text(self.caption) if place == 0 else ""])
        return text.getvalue()

    @property
    def caption(self) -> str:
        return " ".join([f"{self.title}.", *self.notes])

    def latex(self, label: str | None = None) -> str:
        header, *rows = (
            " & ".join(map(latex_text, row)) + r" \\" for row in (self.columns, *self.texts())
        )
        columns = "l" + "r" * (len(self.columns) - 1)
        return latex_float(self.caption, label or self.name, columns, [header, r"\midrule", *rows])


def _csv_fields(cell: Cell) -> tuple[object, float | None]:
    """Its value and its spread."""
    if not isinstance(cell, Measure):
        return csv_text(cell) if isinstance(cell, str) else cell, None
    digits = cell.decimals + 2
    return round(cell.value, digits), None if cell.spread is None else round(cell.spread, digits)


def latex_float(caption: str, label: str, columns: str, lines: Sequence[str]) -> str:
    """A table that is wider than the page shrinks to fit."""
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{latex_text(caption)}}}",
            rf"\label{{tab:{label}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
            "",
        ]
    )
