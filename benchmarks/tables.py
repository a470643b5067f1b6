"""Write the docs' tables again from the stored results.

    python benchmarks/tables.py

A table stands between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from findings import PAPERS_PAIRS, SYMBOLS, difference

import lreid_plugins as lp
from lreid_plugins.reporting.captions import row_label
from lreid_plugins.reporting.columns import METRICS
from lreid_plugins.reporting.published.beside import Beside
from lreid_plugins.reporting.study import Group
from lreid_plugins.reporting.table import Cell, Table, measure

HOME = Path(__file__).parent
PAGES = [HOME.parent / "README.md", *(HOME.parent / f"docs/{n}.md" for n in ("results", "status"))]
BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
NAMES = {
    "market1501": "Market",
    "viper": "VIPeR",
    "cuhk01": "CUHK01",
    "cuhk03": "CUHK03",
    "prid": "PRID",
    "ward": "WARD",
}
HEADLINE = [
    ("compact-clip", "keel", "the best scores, with a GPU"),
    ("compact-clip", "pad", "the best published method, with a GPU"),
    ("compact", "keel", "the best scores, without a GPU"),
    ("compact", "scatter", "a site in minutes, without training"),
    ("compact", "dkp", "the best published method on seen cameras, without a GPU"),
    ("compact", "sft-t", "a fine-tuning baseline"),
]
NETWORKS = {"compact": "ResNet-18", "compact-clip": "CLIP ViT-B/16"}
LABELS = {"clean": "compact", "a fifth": "compact-few-labels", "30% wrong": "compact-noisy-labels"}
RIVALS = ("dkp", "dkp-plus", "scatter", "dkp+scatter", "dkp-plus+scatter", "keel-once")


@cache
def groups(study: str) -> dict[str, Group]:
    """The best on the seen domains first."""
    found = [group for section in lp.load_study(HOME / study).sections() for group in section]
    return {g.label: g for g in sorted(found, key=lambda group: -summary(group, "seen").value)}


def over_seeds(group: Group, value: Callable[[lp.Result], float | None]) -> Cell:
    return measure(group.by_seed(value).values())


def summary(group: Group, name: str) -> Cell:
    return over_seeds(group, lambda result: result.summary["mAP"][name])


def markdown(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    return Table("", "", columns, rows).markdown().partition("\n\n")[2]


def final(study: str) -> str:
    first = next(iter(groups(study).values())).first
    domains = [*first.seen, *first.unseen]
    is_timed = first.environment["device"] == "cpu"  # Runs on a GPU shared it with each other.
    rows = []
    for group in groups(study).values():
        cells = [
            over_seeds(group, lambda r, d=d: r.matrix.score(r.matrix.steps, d)) for d in domains
        ]
        if is_timed:
            minutes = over_seeds(group, lambda result: result.cost["train_cpu_seconds"] / 6000)
            cells.append(round(minutes.value))
        overall = [*means(group), summary(group, "delta")]
        rows.append([row_label(group), len(group.results), *overall, *cells])
    columns = ["Method", "Seeds", "s̄", "ū", "δ", *map(NAMES.get, domains)]
    return markdown([*columns, "CPU minutes"] if is_timed else columns, rows)


def published() -> str:
    """Market-1501 after the first step, beside the supplement of AKA's paper."""
    rows = []
    for name in ("sft", "aka"):
        result = groups("full-size")[name].first
        ours = [100 * result.matrix.score(1, "market1501", metric) for metric in METRICS]
        theirs = [
            first_step.value
            for metric in METRICS
            for label, _, first_step in Beside(result, rows=()).first_domain_rows(metric)
            if label == f"{name} (published)"
        ]
        rows.append([name, *(f"{mean:.1f} / {first:.1f}" for mean, first in (ours, theirs))])
    return markdown(["mAP / rank-1 on Market-1501", "Measured here", "Published"], rows)


def means(group: Group) -> list[Cell]:
    return [summary(group, "seen"), summary(group, "unseen")]


def headline() -> str:
    rows = [
        [name, NETWORKS[study], *means(groups(study)[name]), use] for study, name, use in HEADLINE
    ]
    return markdown(["Method", "Network", "Seen domains", "Unseen domains", "Pick it for"], rows)


def imperfect() -> str:
    rows = []
    for name in groups(LABELS["a fifth"]):
        row: list[Cell] = [name]
        for study in LABELS.values():
            row += means(groups(study)[name]) if name in groups(study) else [None, None]
        rows.append(row)
    return markdown(["Method", *(f"{mean}, {how}" for how in LABELS for mean in ("s̄", "ū"))], rows)


def differences(study: str, pairs: Sequence[tuple[str, str]], measures: tuple[str, ...]) -> str:
    rows = []
    for pair in pairs:
        sides = [groups(study)[name] for name in pair]
        by_seed = ({result.seed: result for result in side.results} for side in sides)
        rows.append([" − ".join(map(row_label, sides)), *difference(*by_seed, measures)])
    columns = [f"{SYMBOLS[name]}, {how}" for name in measures for how in ("seeds", "people")]
    return markdown(["Pair", "Seeds", *columns], rows)


def stored_galleries() -> str:
    rows = []
    for name in ("keel", "scatter", "dkp-plus", "lstkc", "bi-c2r", "sft-t"):
        group = groups("compact")[name]
        upgraded = over_seeds(group, lambda result: result.matrix.seen_stored("mAP"))
        rows.append([row_label(group), summary(group, "seen"), upgraded])
    return markdown(["Method", "Indexed again", "Upgraded"], rows)


TUNED = {name: f"{name}-tuned" for name in ("aka", "crl", "spd")}
"""lwf's best trial has its defaults."""
TUNED_PAIRS = [
    (TUNED[first], TUNED.get(second, second)) for first, second in PAPERS_PAIRS if first in TUNED
]
KEELS = [("keel", rival) for rival in RIVALS], ("seen", "unseen")
REVERSED_PAIRS = [pair for pair in KEELS[0] if pair[1] != "scatter"]
CLIP_PAIRS = [("keel", rival) for rival in ("pad", "clip-reid", "lstkc", "sft-t")]
TABLES = {
    "headline": headline,
    "imperfect": imperfect,
    "published": published,
    "aka-full-size": partial(differences, "full-size", PAPERS_PAIRS, ("delta", "unseen")),
    "stored-galleries": stored_galleries,
    "aka": partial(differences, "compact", PAPERS_PAIRS, ("delta", "unseen")),
    "aka-tuned": partial(differences, "compact", TUNED_PAIRS, ("seen", "delta", "unseen")),
    "keel": partial(differences, "compact", *KEELS),
    "keel-reversed": partial(differences, "compact-reversed", REVERSED_PAIRS, KEELS[1]),
    "keel-clip": partial(differences, "compact-clip", CLIP_PAIRS, KEELS[1]),
    **{study.parent.name: partial(final, study.parent.name) for study in HOME.glob("*/study.toml")},
}


def with_current_tables(page: Path) -> str:
    text = page.read_text("utf-8")
    return BLOCK.sub(lambda block: f"{block[1]}\n{TABLES[block[2]]()}\n{block[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page), "utf-8")
