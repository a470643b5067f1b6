"""Files that commands write for the user: never over an input."""

import re
from collections.abc import Iterable
from pathlib import Path

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.manifest_rows import SITE_MANIFEST
from lreid_plugins.store.folder import RunFolder

REPORT_PAGE, FIGURES, TABLES = "report.html", "figures", "tables"
MADE_BY = "lreid_plugins"
"""In each picture, page and graph, so that one of ours is told from a user's own file."""
PAGE_MARK = f'<meta name="generator" content="{MADE_BY}">'.encode()
PICTURE_MARK = f"Software\0{MADE_BY}".encode()
OF_PEOPLE = re.compile(r"(data-\d+-)?((matches|worst|maps)-\d+|tsne)\.(png|pdf)")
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


def check_page(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """An earlier page of ours is replaced without asking."""
    check_output(path, inputs, overwrite=overwrite, mark=PAGE_MARK)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"This writes a page. Give it a name like {path.stem}.html.")


def files_of_people(report: Path) -> list[Path]:
    """Of the report in this folder."""
    figures = [f for f in (report / FIGURES).glob("*") if OF_PEOPLE.fullmatch(f.name)]
    return [report / REPORT_PAGE, *sorted(figures)]
