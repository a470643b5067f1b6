"""Copy a study's finished results here, with the commit and the CPU that gave them.

    python benchmarks/collect.py STUDY benchmarks/compact --commit HASH --cpu "AMD EPYC (Zen 4)"

Beside each goes people.json: each test person's AP after each step, for findings.py. A run that is
already here stays as it is, since another machine may have measured it.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import lreid_plugins as lp
from lreid_plugins.store.arrays import read_arrays
from lreid_plugins.store.folder import RunFolder


def people(result: lp.Result, domain: str) -> dict[str, list]:
    steps = []
    for step in range(1, result.matrix.steps + 1):
        arrays = read_arrays(RunFolder(result.folder).precisions(step, domain))
        scored = ~np.isnan(arrays["precisions"])
        _, person, queries = np.unique(
            arrays["identities"][scored], return_inverse=True, return_counts=True
        )
        means = np.bincount(person, arrays["precisions"][scored]) / queries
        steps.append(np.round(1000 * means).astype(int).tolist())
    return {"queries": queries.tolist(), "thousandths": steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--commit", required=True)
    parser.add_argument("--cpu", required=True)
    given = parser.parse_args()
    for result in lp.load_study(given.study).results:
        target = given.target / result.folder.relative_to(given.study)
        if target.exists():
            continue
        content = json.loads(RunFolder(result.folder).results.read_text())
        content["environment"] |= {"commit": given.commit, "cpu_model": given.cpu}
        by_person = {name: people(result, name) for name in (*result.seen, *result.unseen)}
        target.mkdir(parents=True)
        for name, value in (("results", content), ("people", by_person)):
            (target / f"{name}.json").write_text(json.dumps(value, separators=",:") + "\n")
        print(target)


if __name__ == "__main__":
    main()
