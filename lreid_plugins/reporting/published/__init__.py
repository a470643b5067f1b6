"""Published figures for the standard orders, in percent. None of them was measured here.

first-domain.csv is Table 6 of the supplement to Pu et al., CVPR 2021. final.csv was transcribed
from the result tables in the code repositories of the papers that its `printed_in` names.
"""

import csv
from importlib.resources import files

from lreid_plugins.evaluation.matrix import Row, ScoreMatrix
from lreid_plugins.reporting.table import Cell, Measure, percent

FIRST_DOMAIN_NOTE = (
    "Published rows are from the supplement to Pu et al., CVPR 2021. Their ū is the pooled score, "
    "on unseen splits that were not released, and their training may differ from the released code."
)
FINAL_NOTE = (
    "Published rows are as printed for the paper named. Those printed in PatchKD use detected "
    "CUHK03 and the pooled ū. Later papers use labelled CUHK03, another recipe and the mean ū, but "
    "reprint some earlier rows. None had these unseen splits."
)
STEPS = range(1, 6)


def _read(file: str, benchmark: str | None, metric: str) -> list[dict[str, str]]:
    rows = csv.DictReader((files(__name__) / file).read_text("utf-8").splitlines())
    return [row for row in rows if (row["benchmark"], row["metric"]) == (benchmark, metric)]


def first_domain(benchmark: str | None) -> str | None:
    return next((row["tested_on"] for row in _read("first-domain.csv", benchmark, "mAP")), None)


def first_domain_rows(benchmark: str | None, metric: str) -> list[list[Cell]]:
    """δ is worked out from the per-step means, by the code that works out a run's."""
    rows: list[list[Cell]] = []
    for row in _read("first-domain.csv", benchmark, metric):
        domain = row["tested_on"]
        scores = {t: Row(scores={domain: {metric: float(row[f"t{t}"]) / 100}}) for t in STEPS}
        delta = ScoreMatrix([domain], [], scores).summary(metric)["delta"]
        steps = [Measure(float(row[f"t{t}"]), float(row[f"t{t}_std"])) for t in STEPS]
        pooled = Measure(float(row["unseen"]))
        rows.append([f"{row['strategy']} (published)", None, *steps, percent(delta), None, pooled])
    return rows


def final_rows(benchmark: str | None, metric: str) -> list[list[Cell]]:
    rows: list[list[Cell]] = []
    for row in _read("final.csv", benchmark, metric):
        scores = [Measure(float(row[key])) for key in (*(f"d{t}" for t in STEPS), "seen")]
        unseen = Measure(float(row["unseen"])) if row["unseen"] else None
        mean_and_pooled = [None, unseen] if row["printed_in"] == "PatchKD" else [unseen, None]
        label = f"{row['method']} (published in {row['printed_in']})"
        rows.append([label, None, *scores, *mean_and_pooled, None, None, None])
    return rows
