"""The tables of one run, and of a study."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

from lreid_plugins._utils import unknown, write_bytes
from lreid_plugins.reporting import published
from lreid_plugins.reporting.paper_table import MeasuredRow, PaperTable
from lreid_plugins.reporting.study import Group, Study
from lreid_plugins.reporting.table import Cell, Table, measure, paired_difference, percent
from lreid_plugins.store.outputs import TABLES
from lreid_plugins.store.records import Trial
from lreid_plugins.store.result import Result

METRICS = {"mAP": "mAP", "rank1": "rank-1"}
SUMMARY = {
    "seen": "s̄",
    "unseen": "ū",
    "unseen_pooled": "ū pooled",
    "delta": "δ",
    "forgetting": "forgetting",
    "backward_transfer": "backward",
    "forward_transfer": "forward",
}
CORRECTED = {"patchkd": 2, "krkc": 2, "lstkc-plus": 2, "dkp-plus": 2, "bi-c2r": 2}
"""The built-in methods' revisions above 1. Asking the methods would import Avalanche."""
LEGEND = "s̄, ū: mean over the seen, the unseen domains. δ: range of the first domain's score."
STORED_NOTE = "Stored: each gallery is embedded once, at its own step, and upgraded after that."


def summary_of(metric: str, name: str, step: int | None, result: Result) -> float | None:
    return result.matrix.summary(metric, step)[name]


def _stored(metric: str, result: Result) -> float | None:
    return result.matrix.seen_stored(metric)


def score_of(metric: str, domain: str, step: int | None, result: Result) -> float | None:
    """At the step after which the run has learned `step` domains; by default, its last."""
    matrix = result.matrix
    steps = {len(matrix.learned_by(own)): own for own in range(matrix.steps + 1)}
    found = matrix.steps if step is None else steps.get(step)
    return None if found is None else matrix.score(found, domain, metric)


def data_notes(result: Result) -> list[str]:
    """What a reader must know of the data before trusting a number."""
    facts = result.setup_record.domains
    notes = []
    if result.generated:
        notes.append("Generated data: no real people, and no guide to real scores.")
    if result.partial:
        notes.append(f"Partial: every average lacks {', '.join(result.setup_record.missing)}.")
    if variants := [f"{name} ({f.variant})" for name, f in facts.items() if f.variant]:
        notes.append(f"Variants: {', '.join(variants)}.")
    if any(f.variant == "cut" for f in facts.values()):
        notes.append("Scores on cut sets cannot be compared with published ones.")
    if unlike := [name for name, f in facts.items() if f.unlike_published]:
        notes.append(f"Counts differ from the published ones: {', '.join(unlike)}.")
    if pooled := [name for name, f in facts.items() if f.protocol == "tracklet"]:
        notes.append(f"Scored by tracklet, on the mean of its frames: {', '.join(pooled)}.")
    if changing := [name for name, f in facts.items() if f.clothes_rule]:
        notes.append(f"Matches in the same clothes are dropped: {', '.join(changing)}.")
    if no_rule := [name for name, f in facts.items() if not f.camera_rule]:
        notes.append(f"No cameras, so the same-camera rule is off: {', '.join(no_rule)}.")
    return notes


def _benchmark(result: Result) -> str:
    """With its domains, since a run may have been extended."""
    order, name = ", ".join(result.seen), result.setup_record.benchmark
    return f"{name} ({order})" if name else order


def _heading(name: str, result: Result) -> str:
    return f"{SUMMARY[name]} (partial)" if result.partial and name != "delta" else SUMMARY[name]


def run_tables(result: Result) -> list[Table]:
    """Steps by domains, and the lifelong metrics."""
    matrix, domains = result.matrix, [*result.seen, *result.unseen]

    def pair(step: int, domain: str) -> Cell:
        scores = [percent(matrix.score(step, domain, metric)) for metric in METRICS]
        return None if scores[0] is None else " / ".join(map(str, scores))

    last = matrix.rows[matrix.steps].scores
    skipped = [
        f"{n} {cell['skipped_queries']}"
        for n, cell in last.items()
        if cell and cell["skipped_queries"]
    ]
    notes = [f"Queries without a match, left out: {', '.join(skipped)}."] if skipped else []
    if matrix.rows[matrix.steps].stored and (stored := percent(matrix.seen_stored())):
        notes.append(f"With stored galleries that are upgraded, s̄ is {stored} mAP.")
    if result.cost["stores_images"]:
        notes.append("This method keeps training images.")
    return [
        Table(
            "steps",
            f"{result.label}, seed {result.seed}: mAP / rank-1 (%) after each step",
            ["trained on", *result.seen, *(f"{name} (unseen)" for name in result.unseen)],
            [
                [f"{step} {row.trained_on or 'nothing'}", *(pair(step, name) for name in domains)]
                for step, row in sorted(matrix.rows.items())
            ],
        ),
        Table(
            "summary",
            "After the last step (%)",
            ["metric", *(_heading(name, result) for name in SUMMARY)],
            [[name, *map(percent, scores.values())] for name, scores in result.summary.items()],
            [LEGEND, *notes, *data_notes(result)],
        ),
    ]


def row_label(group: Group) -> str:
    marks = {"†": group.first.cost["stores_images"], "‡": is_outdated(group)}
    return " ".join([group.label, *(mark for mark, applies in marks.items() if applies)])


def is_outdated(group: Group) -> bool:
    """Whether it was trained, wholly or in part, before a correction of a built-in method."""
    setup = group.first.setup_record
    corrected = (name for name in setup.options if name in CORRECTED and name not in setup.sources)
    return any(setup.revisions.get(name, 1) != CORRECTED[name] for name in corrected)


class SectionTables:
    """The tables of groups that share their data."""

    def __init__(self, groups: Sequence[Group], incomplete: bool, with_published: bool) -> None:
        self.groups, self.first = groups, groups[0].first
        self.begun = self.first.setup_record.benchmark if with_published else None
        is_whole = not self.first.partial and len(self.first.seen) == len(published.STEPS)
        self.standard = self.begun if is_whole else None
        recipes = ", ".join(dict.fromkeys(group.first.setup_record.recipe for group in groups))
        self.notes = [
            f"Benchmark: {_benchmark(self.first)}.",
            f"Recipe: {recipes}.",
            *data_notes(self.first),
        ]
        if any(group.first.cost["stores_images"] for group in groups):
            self.notes.append("† keeps training images.")
        if any(map(is_outdated, groups)):
            self.notes.append("‡ was trained before a correction of the method.")
        if incomplete:
            self.notes.append("Partial: some runs are missing, unfinished or damaged.")

    def all(self, baseline: str | None) -> list[Table]:
        tables = [make(metric) for make in (self.final, self.first_domain) for metric in METRICS]
        if len(self.groups) > 1:
            tables.append(self.differences(baseline))
        if any(group.first.matrix.rows[group.first.matrix.steps].stored for group in self.groups):
            tables.append(self.stored_galleries())
        return [*tables, self.cost()]

    def stored_galleries(self) -> Table:
        values: list[Callable[[Result], float | None]] = []
        for metric in METRICS:
            values += [partial(summary_of, metric, "seen", None), partial(_stored, metric)]
        columns = [
            f"{name}, {how}" for name in METRICS.values() for how in ("re-indexed", "stored")
        ]
        title = "s̄ (%) with galleries indexed again, and with stored ones"
        return self._table("stored-galleries", title, columns, self._rows(values), [STORED_NOTE])

    def final(self, metric: str) -> Table:
        names = [name for name in SUMMARY if name != "delta"]
        values = [partial(score_of, metric, domain, None) for domain in self.first.seen]
        values += [partial(summary_of, metric, name, None) for name in names]
        printed = published.final_rows(self.standard, metric)
        return self._table(
            f"final-{metric}",
            f"{METRICS[metric]} (%) after the last step",
            [*self.first.seen, *(_heading(name, self.first) for name in names)],
            [*self._rows(values), *printed],
            [published.FINAL_NOTE] if printed else [],
        )

    def paper(self, keeps_order: bool = False) -> PaperTable:
        names = [name for name in ("seen", "unseen") if name == "seen" or self.first.unseen]
        values = [partial(score_of, m, domain, None) for domain in self.first.seen for m in METRICS]
        values += [partial(summary_of, m, name, None) for name in names for m in METRICS]
        rows = [
            MeasuredRow(
                row_label(g), list(map(g.by_seed, values)), g.first.matrix.is_sequence, g.heading
            )
            for g in self.groups
        ]
        first, second = (
            {r[0]: r[2:] for r in published.final_rows(self.standard, m)} for m in METRICS
        )
        printed: list[list[Cell]] = []
        for label, cells in first.items():
            pairs = zip_longest(cells, second.get(label, ()))
            printed.append([label, *chain.from_iterable(pairs)][: 1 + len(values)])
        seeds = " or ".join(map(str, sorted({len(group.results) for group in self.groups})))
        spread = "One seed." if seeds == "1" else f"Mean ± standard deviation over {seeds} seeds."
        title = (
            "mAP and rank-1 (%) after the last step. s̄, ū: mean over the seen, the unseen domains."
        )
        notes = [title, spread, *self.notes]
        if printed:
            notes.append(published.FINAL_NOTE)
        headings = [*self.first.seen, *(_heading(name, self.first) for name in names)]
        return PaperTable(" ".join(notes), headings, rows, printed, keeps_order)

    def first_domain(self, metric: str) -> Table:
        domain, steps = self.first.seen[0], range(1, len(self.first.seen) + 1)
        names = ["delta", "unseen", "unseen_pooled"]
        values = [partial(score_of, metric, domain, step) for step in steps]
        values += [partial(summary_of, metric, name, None) for name in names]
        printed = published.first_domain_rows(self.standard, metric)
        if not self.standard and domain == published.first_domain(self.begun):
            # An order that lacks sets, or was extended, still has the same first step.
            rows = published.first_domain_rows(self.begun, metric)
            printed = [[*row[:3], *[None] * (len(values) - 1)] for row in rows]
        return self._table(
            f"first-domain-{metric}",
            f"{METRICS[metric]} (%) on {domain} after each step",
            [*(f"step {step}" for step in steps), *(_heading(name, self.first) for name in names)],
            [*self._rows(values), *printed],
            [published.FIRST_DOMAIN_NOTE] if printed else [],
        )

    def differences(self, baseline: str | None) -> Table:
        named = (g for g in self.groups if (baseline or "sft") in (g.label, g.first.label))
        base = next(named, self.groups[0])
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
            ["method", "seeds", *(f"{_heading(n, self.first)} {METRICS[m]}" for m, n in wanted)],
            rows,
            [note, *self.notes],
        )

    def cost(self) -> Table:
        columns = {
            "training (min)": ("train_seconds", 1 / 60),
            "CPU time (min)": ("train_cpu_seconds", 1 / 60),
            "peak memory (MB)": ("peak_memory_bytes", 1e-6),
            "trained parameters (M)": ("trained_parameters", 1e-6),
            "model (MB)": ("model_bytes", 1e-6),
            "also kept (MB)": ("method_bytes", 1e-6),
        }

        def known(group: Group, key: str) -> Collection[float]:
            return group.by_seed(lambda result: result.cost.get(key)).values()

        rows: list[list[Cell]] = [
            [
                row_label(group),
                len(group.results),
                *(measure(known(group, key), s) for key, s in columns.values()),
                "yes" if group.first.cost["stores_images"] else "no",
            ]
            for group in self.groups
        ]
        note = (
            "Times include a shared first step in full. Parameters are the last step's, without "
            "any further phase. Also kept: what a method holds between "
            "steps besides the model; joint training needs all the image files too."
        )
        return self._table("cost", "Cost", [*columns, "stores images"], rows, [note])

    def _rows(self, values: Sequence[Callable[[Result], float | None]]) -> list[list[Cell]]:
        return [
            [row_label(g), len(g.results), *(measure(g.by_seed(v).values()) for v in values)]
            for g in self.groups
        ]

    def _table(
        self, name: str, title: str, columns: list[str], rows: list[list[Cell]], notes: list[str]
    ) -> Table:
        notes = [*notes, *self.notes]
        if any(len(group.results) > 1 for group in self.groups):
            notes.insert(0, "Mean ± standard deviation over seeds.")
        return Table(name, title, ["method", "seeds", *columns], rows, notes)


def study_tables(
    study: Study, baseline: str | None = None, with_published: bool = False
) -> list[list[Table]]:
    """The tables of each section."""
    sections = study.sections()
    labels = {label for groups in sections for g in groups for label in (g.label, g.first.label)}
    if baseline is not None and baseline not in labels:
        raise unknown("baseline", baseline, labels)
    tables = [
        SectionTables(groups, bool(study.problems), with_published).all(baseline or study.baseline)
        for groups in sections
    ]
    if tables and study.trials:
        tables[0].append(tuning_table(study.trials))
    return tables


def tuning_table(trials: Sequence[Trial]) -> Table:
    rows: list[list[Cell]] = [
        [
            trial["label"],
            ", ".join(f"{name}={value}" for name, value in trial["settings"].items()),
            percent(trial["validation_mAP"]),
            "yes" if trial["chosen"] else "",
        ]
        for trial in trials
    ]
    note = (
        "The mean over the seen domains' held-out identities after the last step, with the first "
        "seed. No trial was scored on test data. A trial without a score failed."
    )
    columns = ["method", "settings", "validation mAP", "chosen"]
    return Table("tuning", "Trials of the grid (%)", columns, rows, [note])


def section_prefix(index: int) -> str:
    """Of the files of a report's further sections."""
    return f"data-{index + 1}-" if index else ""


def write_tables(
    folder: Path, study: Study, sections: Sequence[Sequence[Table]], with_published: bool = False
) -> None:
    for index, groups in enumerate(study.sections()):
        name = f"{section_prefix(index)}paper"
        paper = SectionTables(groups, bool(study.problems), with_published).paper(
            bool(study.layout)
        )
        write_bytes(folder / TABLES / f"{name}.tex", paper.latex(name).encode())
    for index, tables in enumerate(sections):
        for table in tables:
            stem = folder / TABLES / f"{section_prefix(index)}{table.name}"
            write_bytes(stem.with_suffix(".md"), table.markdown().encode())
            write_bytes(stem.with_suffix(".tex"), table.latex(stem.name).encode())
            # The mark at the start makes spreadsheets read the file as UTF-8.
            write_bytes(stem.with_suffix(".csv"), table.csv().encode("utf-8-sig"))
