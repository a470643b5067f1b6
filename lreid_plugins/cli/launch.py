"""Telling whether torchrun started this process."""

import os

from lreid_plugins._utils import UserError


def torchrun_rank() -> int | None:
    """None unless it is one of several. Slurm and others set RANK for independent jobs too."""
    launched = "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    return int(os.environ["RANK"]) if launched else None


def refuse_torchrun(advice: str) -> None:
    if torchrun_rank() is not None:
        raise UserError(advice)
