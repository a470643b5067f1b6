"""Which of a study's runs still have work to do."""

import logging
from collections.abc import Sequence

from lreid_plugins._utils import UserError, refuse
from lreid_plugins.runs.runner import finished_result
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.setups import changes
from lreid_plugins.studies.workers import Task

log = logging.getLogger(__name__)


def unfinished(tasks: Sequence[Task], reuse_edited: bool, look_only: bool = False) -> list[Task]:
    started = {}
    for task in tasks:
        try:
            started[task.path] = StoredRun(task.path, task.plan.registry)
        except UserError:  # Not begun, or damaged: then that run alone fails, later.
            continue
    refuse(
        "The study's folder holds runs that were set up differently. Choose another folder:",
        [
            f"{t.path}: {c}"
            for t in tasks
            if t.path in started
            for c in changes(started[t.path].record, t.plan.setup(), t.plan.seed)
        ],
    )
    pending = []
    for task in tasks:
        stored = started.get(task.path)
        edited = ", ".join(stored.edited_sources()) if stored else ""
        if edited and not reuse_edited and look_only:
            log.warning("%s was edited, so %s would run again.", edited, task.path)
        elif edited and not reuse_edited:
            aside = RunFolder(task.path).set_aside()
            log.warning("%s was edited, so it runs again. Its old run is now %s.", edited, aside)
        elif stored and _is_finished(stored):
            note = f", although {edited} was edited" if edited else ""
            log.info("Skipping %s, which is finished%s.", task.path, note)
            continue
        pending.append(task)
    return pending


def _is_finished(stored: StoredRun) -> bool:
    try:
        return finished_result(stored) is not None
    except UserError:
        return False
