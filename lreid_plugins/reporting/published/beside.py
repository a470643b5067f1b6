"""The published rows that may stand beside a run, and how the two differ."""

import csv
from collections.abc import Sequence

from lreid_plugins.data.benchmarks import BENCHMARKS
from lreid_plugins.evaluation.matrix import Row, ScoreMatrix
from lreid_plugins.reporting.columns import METRICS
from lreid_plugins.reporting.published.reading import HOME, PublishedRow
from lreid_plugins.reporting.table import Cell, Measure, percent
from lreid_plugins.store.result import Result

FIRST_DOMAIN_NOTE = (
    "Published rows are from the supplement to Pu et al., CVPR 2021. Their ū is the pooled score, "
    "on unseen splits that were not released, and their training may differ from the released code."
)
FINAL_NOTE = (
    "Published rows are as printed for the paper named. Those printed in PatchKD use detected "
    "CUHK03 and the pooled ū. Later papers use labelled CUHK03, another recipe and the mean ū, but "
    "reprint some earlier rows. None had these unseen splits."
)
ADDED_NOTE = "Rows that are marked as published were not measured here."
STEPS = range(1, 6)
PUBLISHED_PEOPLE = 500
"""Of each domain, that the papers train on."""


class Beside:
    def __init__(self, result: Result, rows: Sequence[PublishedRow] | None) -> None:
        """`rows` is None if none were asked for."""
        self._result = result
        self._is_asked = rows is not None
        self._benchmark = result.setup_record.benchmark or ""
        self._known = [row for row in rows or () if row.benchmark == self._benchmark]
        orders = (list(spec.seen) for spec in BENCHMARKS if spec.name == self._benchmark)
        is_extended = len(result.seen) != len(next(orders, result.seen))
        self._is_whole = not result.partial and not is_extended
        self._rows = self._known if self._is_whole else []

    def final_rows(self, metric: str) -> list[list[Cell]]:
        """Each has its label, no seeds, the domains, s̄, ū and the pooled ū."""
        columns = [*self._columns_of(self._result.seen), "seen", "unseen", "unseen_pooled"]
        rows = [row for row in self._rows if row.metric == metric]
        return [[row.label, None, *(_score(row, name) for name in columns)] for row in rows]

    def paired_rows(self, domains: Sequence[str], means: Sequence[str]) -> list[list[Cell]]:
        """Each has its label, and then mAP and rank-1 for each of the `domains` and `means`."""
        found = {(row.label, row.metric): row for row in self._rows}
        columns = [*self._columns_of(domains), *means]
        return [
            [label, *(_score(found.get((label, m)), name) for name in columns for m in METRICS)]
            for label in dict.fromkeys(row.label for row in self._rows)
        ]

    def final_notes(self) -> list[str]:
        if not self._is_asked:
            return []
        if not self._known:
            data = self._benchmark or "these domains"
            return [f"No published rows are known for {data}. Add some with --published-rows."]
        if not self._is_whole:
            return [
                f"Published final scores are left out, since these runs did not learn exactly the "
                f"domains of {self._benchmark}."
            ]
        if not any(row.is_ours for row in self._rows):
            return [ADDED_NOTE]
        return [FINAL_NOTE, *self._protocol_notes()]

    def first_domain_rows(self, metric: str) -> list[list[Cell]]:
        """δ is worked out from the per-step means, by the code that works out a run's."""
        if not self._is_asked:
            return []
        wanted = self._benchmark, metric, self._result.seen[0]
        rows: list[list[Cell]] = []
        for row in csv.DictReader((HOME / "first-domain.csv").read_text("utf-8").splitlines()):
            if (row["benchmark"], row["metric"], row["tested_on"]) != wanted:
                continue
            domain = row["tested_on"]
            label = f"{row['strategy']} (published)"
            steps = [Measure(float(row[f"t{t}"]), float(row[f"t{t}_std"])) for t in STEPS]
            if not self._is_whole:  # An order that lacks sets, or was extended, begins alike.
                rows.append([label, None, steps[0]])
                continue
            scores = {t: Row(scores={domain: {metric: float(row[f"t{t}"]) / 100}}) for t in STEPS}
            delta = ScoreMatrix([domain], [], scores).summary(metric)["delta"]
            rows.append([label, None, *steps, percent(delta), None, Measure(float(row["unseen"]))])
        return rows

    def first_domain_notes(self) -> list[str]:
        return [FIRST_DOMAIN_NOTE, *self._protocol_notes()]

    def _protocol_notes(self) -> list[str]:
        setup = self._result.setup_record
        people = setup.parsed_settings().data.train_identities
        if people == PUBLISHED_PEOPLE:
            return []
        return [
            f"The protocols differ: these runs train on {people or 'all'} people of each domain, "
            f"and published rows on {PUBLISHED_PEOPLE} unless their label says otherwise."
        ]

    @staticmethod
    def _columns_of(domains: Sequence[str]) -> list[str]:
        return [f"d{number}" for number in range(1, len(domains) + 1)]


def _score(row: PublishedRow | None, column: str) -> Cell:
    return Measure(row.scores[column]) if row and column in row.scores else None
