"""The one table that a paper needs, as LaTeX: mAP and rank-1 together, with the best marked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from lreid_plugins._utils.escaping import latex_text
from lreid_plugins.reporting.table import Cell, Measure, latex_float, measure, paired_difference

LEGEND = "Bold: best. Underlined: second."
LEAD = "*: it leads every other ranked row, with paired 95% intervals over seeds above zero."


class MeasuredRow(NamedTuple):
    label: str
    columns: Sequence[dict[int, float]]
    """Each column's fraction for each seed."""
    ranked: bool
    """A bound, such as joint training, is shown and takes no place."""
    heading: str = ""


@dataclass(frozen=True)
class PaperTable:
    caption: str
    headings: Sequence[str]
    """Each spans two columns: mAP and rank-1."""
    rows: Sequence[MeasuredRow]
    published: Sequence[Sequence[Cell]]
    keeps_order: bool = False

    def latex(self, label: str) -> str:
        columns = [self._column(place) for place in range(2 * len(self.headings))]
        printed = [
            [latex_text("–" if c is None else str(c)) for c in row] for row in self.published
        ]
        blocks = [printed, *self._blocks(columns)]
        spans = (rf"\multicolumn{{2}}{{c}}{{{latex_text(text)}}}" for text in self.headings)
        lines = [
            " & ".join(["", *spans]) + r" \\",
            "".join(rf"\cmidrule(lr){{{n}-{n + 1}}}" for n in range(2, len(columns) + 2, 2)),
            "Method" + " & mAP & R-1" * len(self.headings) + r" \\",
        ]
        for block in filter(None, blocks):
            lines += [r"\midrule", *(" & ".join(cells) + r" \\" for cells in block)]
        notes = [LEGEND] * (sum(row.ranked for row in self.rows) > 1)
        notes += [LEAD] * any("^{*}" in cell for column in columns for cell in column)
        return latex_float(" ".join([self.caption, *notes]), label, "l" + "c" * len(columns), lines)

    def _blocks(self, columns: Sequence[Sequence[str]]) -> Iterator[list[list[str]]]:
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
            if mark := marks.get(printed.get(row, -1)):
                text = rf"\{mark}{{{text}}}"
                if mark == "textbf" and leads(row):
                    text += "$^{*}$"
            return text if mean.spread is None else rf"{text}{{\scriptsize$\pm${mean.spread:.1f}}}"

        return [cell(row, mean) if mean else "--" for row, mean in enumerate(means)]
