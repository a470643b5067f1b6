"""Files that commands write for the user: never over an input, and known to `purge`."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import Field

from lreid_plugins._utils import TrainingError, UserError
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.data.readers.manifest_rows import SITE_MANIFEST
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import StoredFile

log = logging.getLogger(__name__)

REPORT_PAGE, FIGURES, TABLES = "report.html", "figures", "tables"
MADE_BY = "lreid_plugins"
"""In each picture, page and graph, so that one of ours is told from a user's own file."""
OF_PEOPLE = re.compile(r"(data-\d+-)?(matches-\d+|tsne)\.(png|pdf)")
"""The exact names of the figures that show people, or their features."""


def check_output(
    path: Path, inputs: Iterable[Path] = (), *, overwrite: bool = False, mark: bytes | None = None
) -> None:
    """Refuse to write over what may be an only copy.

    Args:
        path: the file that is about to be written.
        inputs: the command's own, which are never overwritten.
        overwrite: the user has asked for it.
        mark: what this command's earlier outputs hold, if those can simply be made again.
    """
    if any(run.exists() and run.owns(path) for run in map(RunFolder, path.resolve().parents)):
        raise UserError(f"{path} is among a run's own files, and is never written. Choose another.")
    if not path.exists():
        return
    if path.name == SITE_MANIFEST or any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(
            f"{path} is a manifest or one of this command's inputs, and is never overwritten. "
            "Choose another."
        )
    if not overwrite and not (mark and path.is_file() and mark in path.read_bytes()):
        raise UserError(f"{path} exists. Choose another, or pass --overwrite.")


def files_of_people(report: Path) -> list[Path]:
    """Of the report in this folder."""
    figures = [f for f in (report / FIGURES).glob("*") if OF_PEOPLE.fullmatch(f.name)]
    return [report / REPORT_PAGE, *sorted(figures)]


class ReportsRecord(StoredFile):
    """Reports and other files with pictures of a run's people, wherever they were written."""

    files: dict[str, str] = Field(default_factory=dict)
    """Each file's digest. One that has another by now is no longer ours."""

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        return cls.read(run.reports) if run.reports.exists() else cls()

    def unchanged(self) -> list[Path]:
        files = {Path(name): known for name, known in self.files.items()}
        return [
            f
            for f, known in files.items()
            if f.is_file() and content_digest(f.read_bytes()) == known
        ]


def note_pictures(run: RunFolder, files: Iterable[Path]) -> None:
    record = ReportsRecord.of(run)
    record.files |= {str(f.resolve()): content_digest(f.read_bytes()) for f in files}
    try:
        record.write(run.reports)
    except TrainingError:
        log.warning("%s is read-only, so `purge` will not know of these pictures.", run.path)
