"""The tables of one run."""

from lreid_plugins.reporting.captions import CAMERA_MEANS, LEGEND, data_notes, uses_camera_means
from lreid_plugins.reporting.columns import METRICS, SUMMARY, heading
from lreid_plugins.reporting.table import Cell, Table, percent
from lreid_plugins.store.result import Result


def run_tables(result: Result) -> list[Table]:
    """Steps by domains, and the lifelong metrics."""
    matrix = result.matrix
    domains = [*result.seen, *result.unseen]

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
    stored = percent(matrix.seen_stored())
    if stored and matrix.rows[matrix.steps].stored:
        notes.append(f"With stored galleries that are upgraded, s̄ is {stored} mAP.")
    if result.cost["stores_images"]:
        notes.append("This method keeps training images.")
    if uses_camera_means(result):
        notes.append(f"{CAMERA_MEANS}.")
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
            ["metric", *(heading(name, result) for name in SUMMARY)],
            [[name, *map(percent, scores.values())] for name, scores in result.summary.items()],
            [LEGEND, *notes, *data_notes(result)],
        ),
    ]
