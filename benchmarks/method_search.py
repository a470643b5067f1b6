"""One trial of the search for a better method, on `classic`'s validation stream alone.

    python benchmarks/method_search.py DIR OUTPUT lstkc-plus+pairs pairs.weight=2

It prints a row of classic/search.csv. Trials with one OUTPUT share first steps, and resume.
"""

import argparse
import csv
import statistics
import sys
from pathlib import Path

from lreid_plugins import load_result
from lreid_plugins.config.layers import parse_assignment
from lreid_plugins.runs.plan import Planner, registry_for
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.request import make_request
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.studies.pending import unfinished
from lreid_plugins.studies.tuning import trial_task
from lreid_plugins.studies.workers import carry_out

COMMON = {"data.validation_identities": 100}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root")
    parser.add_argument("output", type=Path)
    parser.add_argument("strategy")
    parser.add_argument("settings", nargs="*")
    given = parser.parse_args()
    request = make_request(
        None,
        strategy=given.strategy,
        benchmark="classic",
        data_root=given.data_root,
        settings=COMMON | dict(map(parse_assignment, given.settings)),
        plugins=[Path(__file__).with_name("candidates.py")],
    )
    plan = Planner(registry_for(request.plugins, [given.strategy])).plan(request)
    task = trial_task(plan, 0, StudyFolder(given.output))
    if failures := carry_out(unfinished([task], False), Launch("cpu"), None):
        sys.exit(failures[task.path])
    after_two, last = (
        [100 * cell["mAP"] for cell in step["validation"].values()]
        for step in load_result(task.path).steps[-2:]
    )
    # The last domain, before it is learned, is the stream's only stand-in for an unseen one.
    scores = [*last, statistics.fmean(last), after_two[-1]]
    row = [given.strategy, " ".join(given.settings), *(f"{score:.1f}" for score in scores)]
    csv.writer(sys.stdout, lineterminator="\n").writerow(row)


if __name__ == "__main__":
    main()
