"""Differences between methods on stored results, with two paired 95% intervals.

    python benchmarks/findings.py benchmarks/compact        # the comparisons of AKA's paper
    python benchmarks/findings.py benchmarks/compact keel   # one method beside every other

The interval over seeds says whether training again would agree. The one over identities resamples
each domain's test people, alike for both methods, and says whether other people would.
"""

import argparse
import json

import numpy as np

import lreid_plugins as lp
from lreid_plugins.reporting.table import Cell, Measure, Table, paired_difference

PAPERS_PAIRS = [("aka", other) for other in ("lwf", "crl", "spd")]
PAPERS_PAIRS += [(method, "sft") for method in ("aka", "lwf", "crl", "spd")]
SYMBOLS = {"seen": "s̄", "delta": "δ", "unseen": "ū"}
RESAMPLES = 2000

Seeds = dict[int, lp.Result]


def resampled(result: lp.Result, name: str) -> np.ndarray:
    """s̄, δ or ū for each draw of people. The draws depend on the domain alone."""
    stored = json.loads((result.folder / "people.json").read_text())

    def by_step(domain: str) -> np.ndarray:
        queries = np.array(stored[domain]["queries"])
        chances = np.full(len(queries), 1 / len(queries))
        generator = np.random.default_rng(sorted(stored).index(domain))
        weights = queries * generator.multinomial(len(queries), chances, RESAMPLES)
        return np.array(stored[domain]["thousandths"]) @ weights.T / weights.sum(1) / 10

    if name == "delta":
        return np.ptp(by_step(result.seen[0]), axis=0)
    return np.mean([by_step(domain)[-1] for domain in getattr(result, name)], 0)


def difference(first: Seeds, second: Seeds, names: tuple[str, ...]) -> list[Cell]:
    """The number of shared seeds, and both intervals for each measure."""
    seeds = sorted(first.keys() & second.keys())
    cells: list[Cell] = [len(seeds)]
    for name in names:
        sides = [{s: side[s].summary["mAP"][name] for s in seeds} for side in (first, second)]
        gaps = [resampled(first[s], name) - resampled(second[s], name) for s in seeds]
        bounds = np.quantile(np.mean(gaps, 0), [0.025, 0.975])
        cells += [
            paired_difference(*sides),
            " to ".join(str(Measure(b, signed=True)) for b in bounds),
        ]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("method", nargs="?")
    given = parser.parse_args()
    runs: dict[str, Seeds] = {}
    for result in lp.load_study(given.study).results:
        runs.setdefault(result.label, {})[result.seed] = result
    pairs, names = PAPERS_PAIRS, ("delta", "unseen")
    if given.method:
        if given.method not in runs:
            parser.error(f"The study has no {given.method!r}. It has {', '.join(runs)}.")
        pairs = [(given.method, other) for other in runs if other != given.method]
        names = ("seen", "unseen")
    rows = [
        [f"{first} − {second}", *difference(runs[first], runs[second], names)]
        for first, second in pairs
        if runs.get(first, {}).keys() & runs.get(second, {}).keys()
    ]
    columns = ["Pair", "Seeds"]
    for name in names:
        columns += [f"{SYMBOLS[name]}, ± over seeds", f"{SYMBOLS[name]} over identities"]
    print(Table("findings", "Points of mAP", columns, rows).markdown())


if __name__ == "__main__":
    main()
