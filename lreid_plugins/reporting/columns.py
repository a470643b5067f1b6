"""What the columns of tables are called, and how each is read from a run."""

from collections.abc import Callable

from lreid_plugins.store.result import Result

Value = Callable[[Result], float | None]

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
LOWER_IS_BETTER = ("delta", "forgetting")


def summary_of(metric: str, name: str, step: int | None, result: Result) -> float | None:
    return result.matrix.summary(metric, step)[name]


def score_of(metric: str, domain: str, step: int | None, result: Result) -> float | None:
    """At the step after which the run has learned `step` domains; by default, its last."""
    matrix = result.matrix
    steps = {len(matrix.learned_by(row)): row for row in range(matrix.steps + 1)}
    found = matrix.steps if step is None else steps.get(step)
    return None if found is None else matrix.score(found, domain, metric)


def heading(name: str, result: Result) -> str:
    return f"{SUMMARY[name]} (partial)" if result.partial and name != "delta" else SUMMARY[name]
