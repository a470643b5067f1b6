"""The tables of a study's scores."""

from collections.abc import Sequence
from functools import partial

from lreid_plugins.reporting.captions import row_label, section_notes
from lreid_plugins.reporting.columns import (
    LOWER_IS_BETTER,
    METRICS,
    SUMMARY,
    Value,
    heading,
    score_of,
    summary_of,
)
from lreid_plugins.reporting.cost_tables import cost_table, tuning_table
from lreid_plugins.reporting.paper_table import MeasuredRow, PaperTable
from lreid_plugins.reporting.published.beside import Beside
from lreid_plugins.reporting.study import Group, Study, check_names_a_row
from lreid_plugins.reporting.table import Cell, Table, best_cells, measure, paired_difference
from lreid_plugins.store.result import Result

STORED_NOTE = "Stored: each gallery is embedded once, at its own step, and upgraded after that."
PAPER_TITLE = "mAP and rank-1 (%) after the last step. s̄, ū: means over seen and unseen domains."


def _stored(metric: str, result: Result) -> float | None:
    return result.matrix.seen_stored(metric)


def baseline_of(groups: Sequence[Group], label: str | None) -> Group:
    named = (g for g in groups if (label or "sft") in g.names)
    return next(named, groups[0])


class SectionTables:
    """The tables of groups that share their data."""

    def __init__(self, study: Study, groups: Sequence[Group]) -> None:
        self.study, self.groups = study, groups
        self.first = groups[0].first
        self.published = Beside(self.first, study.published)
        self.notes = section_notes(groups, study.trials, incomplete=bool(study.problems))
        has_spread = any(len(group.results) > 1 for group in groups)
        self._spread_notes = ["Mean ± standard deviation over seeds."] if has_spread else []

    def all(self, baseline: str | None) -> list[Table]:
        tables = [make(metric) for make in (self.final, self.first_domain) for metric in METRICS]
        if len(self.groups) > 1:
            tables.append(self.differences(baseline))
        if any(group.first.matrix.rows[group.first.matrix.steps].stored for group in self.groups):
            tables.append(self.stored_galleries())
        notes = [*self._spread_notes, *self.notes]
        return [*tables, cost_table(self.groups, self.study.trials, notes)]

    def stored_galleries(self) -> Table:
        columns: list[tuple[str, Value]] = []
        for metric, name in METRICS.items():
            columns.append((f"{name}, re-indexed", partial(summary_of, metric, "seen", None)))
            columns.append((f"{name}, stored", partial(_stored, metric)))
        title = "s̄ (%) with galleries indexed again, and with stored ones"
        return self._table("stored-galleries", title, columns, [STORED_NOTE])

    def final(self, metric: str) -> Table:
        columns: list[tuple[str, Value]] = [
            (domain, partial(score_of, metric, domain, None)) for domain in self.first.seen
        ]
        columns += self._summaries(metric, [name for name in SUMMARY if name != "delta"])
        title = f"{METRICS[metric]} (%) after the last step"
        notes = self.published.final_notes()
        printed = self.published.final_rows(metric)
        return self._table(f"final-{metric}", title, columns, notes, printed)

    def first_domain(self, metric: str) -> Table:
        domain = self.first.seen[0]
        steps = range(1, len(self.first.seen) + 1)
        columns: list[tuple[str, Value]] = [
            (f"step {step}", partial(score_of, metric, domain, step)) for step in steps
        ]
        columns += self._summaries(metric, ["delta", "unseen", "unseen_pooled"])
        title = f"{METRICS[metric]} (%) on {domain} after each step"
        printed = self.published.first_domain_rows(metric)
        notes = self.published.first_domain_notes() if printed else []
        return self._table(f"first-domain-{metric}", title, columns, notes, printed)

    def paper(self, with_domains: bool = True) -> PaperTable:
        domains = self.first.seen if with_domains else []
        means = ["seen", "unseen"] if self.first.unseen else ["seen"]
        values = [partial(score_of, m, domain, None) for domain in domains for m in METRICS]
        values += [partial(summary_of, m, name, None) for name in means for m in METRICS]
        rows = [
            MeasuredRow(
                row_label(g), list(map(g.by_seed, values)), g.first.matrix.is_sequence, g.heading
            )
            for g in self.groups
        ]
        seeds = " or ".join(map(str, sorted({len(group.results) for group in self.groups})))
        spread = "One seed." if seeds == "1" else f"Mean ± standard deviation over {seeds} seeds."
        return PaperTable(
            [PAPER_TITLE, spread, *self.notes, *self.published.final_notes()],
            [*domains, *(heading(name, self.first) for name in means)],
            rows,
            self.published.paired_rows(domains, means),
            keeps_order=bool(self.study.layout),
        )

    def differences(self, baseline: str | None) -> Table:
        base = baseline_of(self.groups, baseline)
        wanted = [(metric, name) for metric in METRICS for name in ("seen", "unseen", "forgetting")]
        values = [partial(summary_of, metric, name, None) for metric, name in wanted]
        seeds = {result.seed for result in base.results}
        rows: list[list[Cell]] = [
            [
                row_label(group),
                len(seeds & {result.seed for result in group.results}),
                *(paired_difference(group.by_seed(value), base.by_seed(value)) for value in values),
            ]
            for group in self.groups
            if group is not base
        ]
        note = "± is a 95% t-interval: a gap smaller than it may be noise."
        if all(row[1] in (0, 1) for row in rows):
            note = "One seed gives no interval: any of these gaps may be noise."
        return Table(
            "differences",
            f"Points of difference from {base.label}, paired by seed",
            ["method", "seeds", *(f"{heading(n, self.first)} {METRICS[m]}" for m, n in wanted)],
            rows,
            [note, *self.notes],
        )

    def _summaries(self, metric: str, names: Sequence[str]) -> list[tuple[str, Value]]:
        return [(heading(n, self.first), partial(summary_of, metric, n, None)) for n in names]

    def _table(
        self,
        name: str,
        title: str,
        columns: Sequence[tuple[str, Value]],
        notes: Sequence[str],
        published: Sequence[Sequence[Cell]] = (),
    ) -> Table:
        """A `published` row may end early."""
        headings = ["method", "seeds", *(text for text, _ in columns)]
        rows: list[list[Cell]] = [
            [row_label(g), len(g.results), *(measure(g.by_seed(v).values()) for _, v in columns)]
            for g in self.groups
        ]
        falling = [heading(summary, self.first) for summary in LOWER_IS_BETTER]
        pick = {n: min if text in falling else max for n, text in enumerate(headings) if n > 1}
        ranked = [n for n, group in enumerate(self.groups) if group.first.matrix.is_sequence]
        best = best_cells(rows, ranked, pick)
        rows += [[*row, *[None] * (len(headings) - len(row))] for row in published]
        return Table(name, title, headings, rows, [*self._spread_notes, *notes, *self.notes], best)


def study_tables(study: Study, baseline: str | None = None) -> list[list[Table]]:
    """The tables of each section."""
    sections = study.sections()
    if baseline is not None:
        check_names_a_row("baseline", baseline, sections)
    tables = [SectionTables(study, groups).all(baseline or study.baseline) for groups in sections]
    if tables and study.trials:
        tables[0].append(tuning_table(study.trials))
    return tables
