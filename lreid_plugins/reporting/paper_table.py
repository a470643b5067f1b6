"""The one table that a paper needs: mAP and rank-1 together, with the best marked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from lreid_plugins._utils.escaping import latex_text
from lreid_plugins.reporting.table import (
    UNDEFINED,
    Cell,
    Measure,
    Table,
    best_cells,
    latex_float,
    measure,
    paired_difference,
)

LEGEND = "Bold: best. Underlined: second."
LEAD = "*: it leads every other ranked row, with paired 95% intervals over seeds above zero."
PAIR = ("mAP", "R-1")


@dataclass(frozen=True)
class MeasuredRow:
    label: str
    columns: Sequence[dict[int, float]]
    """Each column's fraction for each seed."""
    ranked: bool
    """A bound, such as joint training, is listed separately and not ranked."""
    heading: str = ""


@dataclass(frozen=True)
class PaperTable:
    notes: Sequence[str]
    headings: Sequence[str]
    """Each spans two columns: mAP and rank-1."""
    rows: Sequence[MeasuredRow]
    published: Sequence[Sequence[Cell]]
    keeps_order: bool = False
    blocks: Sequence[tuple[str, int]] = ()
    """A line above the headings: each name, and how many of them it spans."""

    @property
    def width(self) -> int:
        return len(PAIR) * len(self.headings)

    def plain(self, name: str) -> Table:
        """With a single line of headings, for the terminal, the page and a spreadsheet."""
        above = [block for block, count in self.blocks for _ in range(count)]
        pairs = zip(above, self.headings, strict=True)
        columns = [f"{block}: {heading} {metric}" for block, heading in pairs for metric in PAIR]
        rows: list[Sequence[Cell]] = [
            [row.label, *(measure(by_seed.values()) for by_seed in row.columns)]
            for row in self.rows
        ]
        ranked = [place for place, row in enumerate(self.rows) if row.ranked]
        best = best_cells(rows, ranked, dict.fromkeys(range(1, self.width + 1), max))
        rows += self.published
        return Table(name, "Side by side", ["method", *columns], rows, self.notes, best)

    def latex(self, label: str) -> str:
        columns = [self._column(place) for place in range(self.width)]
        printed = [
            [latex_text(UNDEFINED if cell is None else str(cell)) for cell in row]
            for row in self.published
        ]
        lines = _spanning([(name, len(PAIR) * count) for name, count in self.blocks])
        lines += _spanning([(heading, len(PAIR)) for heading in self.headings])
        lines.append(" & ".join(["Method", *PAIR * len(self.headings)]) + r" \\")
        for block in filter(None, [printed, *self._row_blocks(columns)]):
            lines += [r"\midrule", *(" & ".join(cells) + r" \\" for cells in block)]

        notes = list(self.notes)
        if sum(row.ranked for row in self.rows) > 1:
            notes.append(LEGEND)
        if any("^{*}" in cell for column in columns for cell in column):
            notes.append(LEAD)
        return latex_float(" ".join(notes), label, "l" + "c" * self.width, lines)

    def _row_blocks(self, columns: Sequence[Sequence[str]]) -> Iterator[list[list[str]]]:
        """The rows between two rules. Unless the user ordered them, the bounds come last."""
        rows = list(zip(self.rows, zip(*columns, strict=True), strict=True))
        if not self.keeps_order:
            rows.sort(key=lambda pair: not pair[0].ranked)
        for (heading, _), block in groupby(
            rows, lambda pair: (pair[0].heading, pair[0].heading or pair[0].ranked)
        ):
            title = rf"\multicolumn{{{len(columns) + 1}}}{{l}}{{\emph{{{latex_text(heading)}}}}}"
            lines = [[latex_text(row.label), *cells] for row, cells in block]
            yield [[title], *lines] if heading else lines

    def _column(self, place: int) -> list[str]:
        scores = [row.columns[place] for row in self.rows]
        means = [measure(by_seed.values()) for by_seed in scores]
        ranked = [n for n, row in enumerate(self.rows) if row.ranked and means[n]]
        # By what is printed, so that two equal figures get equal marks.
        printed = {n: round(mean.value, 1) for n, mean in enumerate(means) if mean and n in ranked}
        order = sorted(set(printed.values()), reverse=True)[:2] if len(ranked) > 1 else []
        marks = dict(zip(order, ("textbf", "underline"), strict=False))

        def leads(row: int) -> bool:
            gaps = [paired_difference(scores[row], scores[n]) for n in ranked if n != row]
            return all(gap and gap.spread is not None and gap.value > gap.spread for gap in gaps)

        def cell(row: int, mean: Measure) -> str:
            text = f"{mean.value:.1f}"
            mark = marks.get(printed.get(row, -1))
            if mark:
                text = rf"\{mark}{{{text}}}"
                if mark == "textbf" and leads(row):
                    text += "$^{*}$"
            return text if mean.spread is None else rf"{text}{{\scriptsize$\pm${mean.spread:.1f}}}"

        return [cell(row, mean) if mean else "--" for row, mean in enumerate(means)]


def _spanning(spans: Sequence[tuple[str, int]]) -> list[str]:
    """A line of headings that each span so many columns, and the rules under them."""
    if not spans:
        return []
    cells = [rf"\multicolumn{{{width}}}{{c}}{{{latex_text(text)}}}" for text, width in spans]
    widths = [width for _, width in spans]
    firsts = accumulate(widths[:-1], initial=2)
    ranges = (f"{first}-{first + width - 1}" for first, width in zip(firsts, widths, strict=True))
    return [" & ".join(["", *cells]) + r" \\", "".join(rf"\cmidrule(lr){{{r}}}" for r in ranges)]
