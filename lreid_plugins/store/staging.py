"""Folders that appear whole, and never in place of another."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lreid_plugins._utils import TrainingError, UserError
from lreid_plugins._utils.files import PARTIAL_SUFFIX

RUN_FILE = "run.json"


def is_free(path: Path) -> bool:
    if not path.exists():
        return True
    return path.is_dir() and all(child.name.endswith(PARTIAL_SUFFIX) for child in path.iterdir())


def check_free(path: Path) -> None:
    if not is_free(path):
        advice = ", or pass --resume to go on with it" if (path / RUN_FILE).exists() else ""
        raise UserError(f"{path} already exists and is never overwritten. Choose another{advice}.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden folder that becomes `path` once it is complete."""
    check_free(path)
    # An empty folder that is already there may be a mount point, which cannot be replaced.
    in_place = path.exists()
    stage = (path if in_place else path.parent) / f".{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
    try:
        stage.mkdir(parents=True)
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}. Choose another.") from error
    try:
        yield stage
        check_free(path)
        if in_place:
            for child in sorted(stage.iterdir(), key=lambda child: child.name == RUN_FILE):
                child.rename(path / child.name)
        else:
            stage.rename(path)
    except OSError as error:
        raise TrainingError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def copy_run(source: Path, target: Path, adjust: Callable[[Path], None]) -> None:
    """Contents without permissions, so that the copy of a read-only run can be written to."""
    with staged(target) as stage:
        for file in list(source.rglob("*")):
            relative = file.relative_to(source)
            if file.is_file() and not any(part.startswith(".") for part in relative.parts):
                (stage / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, stage / relative)
        adjust(stage)
