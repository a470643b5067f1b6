"""What a study would do, and what that would cost."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from lreid_plugins._utils import digest
from lreid_plugins.runs.estimate import Estimate, estimate
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.setups import deciding
from lreid_plugins.studies.workers import Task


class Planned(NamedTuple):
    path: Path
    state: str
    seconds: float
    disk_bytes: int


def preview(tasks: Sequence[Task], pending: Sequence[Task], device: torch.device) -> list[Planned]:
    """Each distinct plan is timed for a few iterations. Nothing is written."""
    estimates: dict[str, Estimate] = {}
    trainers: dict[Path, Path] = {}
    listed, waiting = [], {task.path for task in pending}
    for task in tasks:
        if task.path not in waiting:
            listed.append(Planned(task.path, "done", 0, 0))
            continue
        key, folder = digest(deciding(task.plan.setup())), RunFolder(task.path)
        cost = estimates[key] = estimates.get(key) or estimate(task.plan, device)
        training, scoring, disk = list(cost.step_seconds), cost.scoring_seconds, cost.disk_bytes
        if steps := max(folder.saved_steps(), default=0):
            left = 1 - steps / max(steps, len(training))
            state, training = f"goes on after step {steps}", training[steps:]
            scoring, disk = scoring * left, round(disk * left)
        elif not cost.iterations:
            state = "new"
        elif task.first_step.exists():
            state, training = "new; its first step is stored", training[1:]
        elif trainers.setdefault(task.first_step, task.path) != task.path:
            state, training = (
                f"new; shares the first step of {trainers[task.first_step].parent.name}",
                training[1:],
            )
        else:
            state, disk = "new", disk + cost.model_bytes
        listed.append(Planned(task.path, state, sum(training) + scoring, disk))
    return listed
