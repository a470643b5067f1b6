"""Taking a run back to an earlier step: to drop an unfinished extension, or to branch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lreid_plugins._utils import UserError
from lreid_plugins.evaluation.matrix import Row
from lreid_plugins.store import saved_feature
from lreid_plugins.store.checkpoint import read_checkpoint
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import RunRecord
from lreid_plugins.store.result import Result
from lreid_plugins.store.run import StoredRun
from lreid_plugins.training.plugin import state_attributes


def results_until(result: Result, steps: int) -> Result:
    """Without the later steps, and without their domains."""
    later, whole = result.seen[steps:], result.matrix

    def earlier(by_domain: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_domain.items() if name not in later}

    def cut(row: Row) -> Row:
        return replace(
            row,
            scores=earlier(row.scores),
            validation=earlier(row.validation),
            before_purge=list(map(cut, row.before_purge)),
        )

    rows = {step: cut(row) for step, row in whole.rows.items() if step <= steps}
    per_domain = {key: earlier(result.setup.get(key, {})) for key in ("domains", "step_settings")}
    matrix = replace(whole, seen=whole.seen[:steps], rows=rows)
    return replace(result, matrix=matrix, setup=result.setup | per_domain)


def files_after(folder: RunFolder, record: RunRecord, steps: int) -> list[Path]:
    """All that the later steps have left."""
    files = [file for step in range(steps, len(record.seen)) for file in folder.of_step(step + 1)]
    for name in record.seen[steps:]:
        files += folder.files_of(name, len(record.seen))
        files += [folder.domain_state(name, method) for method in record.per_domain_state]
    later_scores = (
        kind(step + 1, name)
        for kind in (folder.sample, folder.precisions)
        for step in range(steps, len(record.seen))
        for name in record.setup.domains
    )
    return [*files, *later_scores]


def state_after(run: StoredRun, step: int) -> dict[str, Any]:
    """What training needs to go on after a step."""
    folder = run.folder
    if step == len(run.record.seen) or folder.resume_point(step, 0).exists():
        return read_checkpoint(folder.resume_point(step, 0))
    state = read_checkpoint(folder.model(step))
    state.pop(saved_feature.KEY, None)
    if folder.branch_point(step).exists():
        return read_checkpoint(folder.branch_point(step)) | {"model": state["model"]}
    lost = [] if run.settings.train.restart else ["the optimiser"]
    for method in run.methods():
        method.setup(run.blank_model())
        has_state = state_attributes(method) and method.name not in state["plugins"]
        lost += [method.name] if method.stores_images or has_state else []
        state["plugins"].setdefault(method.name, {})
    if lost:
        raise UserError(
            f"{folder.path} has not kept the state of {' and '.join(lost)} after step {step}. "
            "Start a new run with the domains that you want."
        )
    return state
