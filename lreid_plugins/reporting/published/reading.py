"""Published scores from a CSV file: ours, or a user's in the same form."""

from dataclasses import dataclass
from pathlib import Path

from lreid_plugins._utils import UserError, refuse
from lreid_plugins.data.readers.labels import squash
from lreid_plugins.data.readers.table import Kind, Schema, Table, TableRow

HOME = Path(__file__).parent
SCHEMA = Schema(
    {
        "method": ["method"],
        "metric": ["metric"],
        "seen": ["seen"],
        "unseen": ["unseen"],
        "benchmark": ["benchmark"],
        "printed_in": ["printedin source"],
    },
    [Kind({"method", "metric", "seen"}, {"unseen", "benchmark", "printed_in"})],
)
METRIC_NAMES = {"map": "mAP", "rank1": "rank1", "r1": "rank1"}
BLANK = ("", "-", "–", "—", "n/a")


@dataclass(frozen=True)
class PublishedRow:
    benchmark: str
    """Empty for runs on the user's own domains."""
    label: str
    metric: str
    scores: dict[str, float]
    """By the column's name: seen, unseen or unseen_pooled, and d1, d2, ... for the domains."""
    is_ours: bool
    """True if it comes with the package, and not from the user's file."""


def read_published(added: Path | None) -> list[PublishedRow]:
    """A row of the user's takes the place of ours with the same benchmark, label and metric."""
    rows = _read(HOME / "final.csv", is_ours=True)
    if added:
        rows |= _read(added, is_ours=False)
    return list(rows.values())


def _read(path: Path, is_ours: bool) -> dict[tuple[str, ...], PublishedRow]:
    table = Table(path, SCHEMA)
    if table.header is None:
        raise UserError(
            f"{path} needs a header with the columns method, metric and seen. It may also have "
            "benchmark, unseen, printed_in, and d1, d2, ... for the domains in order."
        )
    rows: dict[tuple[str, ...], PublishedRow] = {}
    problems = []
    for line in table.rows():
        try:
            row = _parsed(line, is_ours)
        except ValueError as error:
            problems.append(f"row {line.number}: {error}")
            continue
        key = row.benchmark, row.label, row.metric
        if key in rows:
            problems.append(f"row {line.number}: {row.label} has its {row.metric} twice.")
        rows[key] = row
    refuse(f"{path} cannot be used:", problems)
    return rows


def _parsed(line: TableRow, is_ours: bool) -> PublishedRow:
    method, metric, seen, unseen, benchmark, printed_in = line.cells
    if line.surplus or not method:
        raise ValueError("it has no method, or more cells than the header. Quote any comma.")
    if squash(metric) not in METRIC_NAMES:
        raise ValueError(f"the metric {metric!r} is neither mAP nor rank1.")
    domains = {name: text for name, text in line.others.items() if name.lstrip("d").isdecimal()}
    is_pooled = is_ours and printed_in == "PatchKD"
    texts = {"seen": seen, "unseen_pooled" if is_pooled else "unseen": unseen, **domains}
    scores = {name: _percent(text) for name, text in texts.items() if text.lower() not in BLANK}
    if scores and max(scores.values()) <= 1:
        raise ValueError("its scores look like fractions. Write them in percent, such as 55.4.")
    label = f"{method} (published in {printed_in})" if printed_in else f"{method} (published)"
    metric = METRIC_NAMES[squash(metric)]
    return PublishedRow(benchmark.lower(), label, metric, scores, is_ours)


def _percent(text: str) -> float:
    try:
        value = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        raise ValueError(f"{text!r} is not a score. Write one number, such as 55.4.") from None
    if not 0 <= value <= 100:
        raise ValueError(f"{text!r} is not between 0 and 100.")
    return value
