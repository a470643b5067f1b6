"""The comparisons that AKA's paper makes, on stored results, with two paired 95% intervals.

    python benchmarks/findings.py benchmarks/compact

The interval over seeds says whether training again would agree. The one over identities resamples
each domain's test people, alike for both methods, and says whether other people would.
"""

import json
import sys

import numpy as np

import lreid_plugins as lp
from lreid_plugins.reporting.table import Measure, Table, paired_difference

PAIRS = [("aka", other) for other in ("lwf", "crl", "spd")]
PAIRS += [(method, "sft") for method in ("aka", "lwf", "crl", "spd")]
RESAMPLES = 2000


def resampled(result: lp.Result, name: str) -> np.ndarray:
    """δ or ū for each draw of people. The draws depend on the domain alone."""
    stored = json.loads((result.folder / "people.json").read_text())

    def by_step(place: int, domain: str) -> np.ndarray:
        queries = np.array(stored[domain]["queries"])
        chances = np.full(len(queries), 1 / len(queries))
        weights = queries * np.random.default_rng(place).multinomial(
            len(queries), chances, RESAMPLES
        )
        return np.array(stored[domain]["thousandths"]) @ weights.T / weights.sum(1) / 10

    if name == "delta":
        return np.ptp(by_step(0, result.seen[0]), axis=0)
    return np.mean([by_step(place, domain)[-1] for place, domain in enumerate(result.unseen)], 0)


def main() -> None:
    runs: dict[str, dict[int, lp.Result]] = {}
    for result in lp.load_study(sys.argv[1]).results:
        runs.setdefault(result.label, {})[result.seed] = result
    rows = []
    for first, second in PAIRS:
        seeds = sorted(runs.get(first, {}).keys() & runs.get(second, {}).keys())
        row: list = [f"{first} − {second}", len(seeds)]
        for name in ("delta", "unseen") if seeds else ():
            sides = [{s: runs[m][s].summary["mAP"][name] for s in seeds} for m in (first, second)]
            gaps = [
                resampled(runs[first][s], name) - resampled(runs[second][s], name) for s in seeds
            ]
            bounds = np.quantile(np.mean(gaps, 0), [0.025, 0.975])
            row += [
                paired_difference(*sides),
                " to ".join(str(Measure(b, signed=True)) for b in bounds),
            ]
        rows += [row] if seeds else []
    columns = [
        "Pair",
        "Seeds",
        "δ, ± over seeds",
        "δ over identities",
        "ū, ± over seeds",
        "ū over identities",
    ]
    print(Table("findings", "Points of mAP", columns, rows).markdown())


if __name__ == "__main__":
    main()
