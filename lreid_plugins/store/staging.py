"""Folders that appear whole, and never in place of another."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path

import filelock

from lreid_plugins._utils import TrainingError, UserError
from lreid_plugins._utils.files import PARTIAL_SUFFIX

RUN_FILE = "run.json"
STAGE_LOCK, WHOLE = ".staging", ".whole"


def is_free(path: Path) -> bool:
    if not path.exists():
        return True
    return path.is_dir() and all(child.name.endswith(PARTIAL_SUFFIX) for child in path.iterdir())


def check_free(path: Path) -> None:
    for stage in path.glob(f".{'?' * 8}{PARTIAL_SUFFIX}/{WHOLE}"):
        _move_contents(stage.parent, path)  # A killed process had moved only some of them.
    if not is_free(path):
        advice = ", or pass --resume to go on with it" if (path / RUN_FILE).exists() else ""
        raise UserError(f"{path} already exists and is never overwritten. Choose another{advice}.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden folder that becomes `path` once it is complete."""
    check_free(path)
    # An empty folder that is already there may be a mount point, which cannot be replaced.
    in_place = path.exists()
    home, prefix = (path, ".") if in_place else (path.parent, f".{path.name}-")
    _clear_abandoned(home, prefix)
    stage = home / f"{prefix}{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
    try:
        stage.mkdir(parents=True)
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}. Choose another.") from error
    try:
        with filelock.FileLock(stage / STAGE_LOCK):
            yield stage
        (stage / STAGE_LOCK).unlink(missing_ok=True)
        check_free(path)
        if in_place:
            (stage / WHOLE).touch()
            _move_contents(stage, path)
        else:
            stage.rename(path)
    except OSError as error:
        raise TrainingError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _move_contents(stage: Path, path: Path) -> None:
    """The file by which the folder is known comes last."""
    for child in sorted(stage.iterdir(), key=lambda child: child.name in (RUN_FILE, "config.json")):
        if child.name != WHOLE:
            child.rename(path / child.name)
    shutil.rmtree(stage)


def _clear_abandoned(home: Path, prefix: str) -> None:
    """The stages of killed processes hold splits, with people's names."""
    for stage in home.glob(f"{escape(prefix)}{'?' * 8}{PARTIAL_SUFFIX}"):
        if (stage / STAGE_LOCK).exists():
            with (
                suppress(filelock.Timeout, OSError),
                filelock.FileLock(stage / STAGE_LOCK, timeout=0),
            ):
                shutil.rmtree(stage)
