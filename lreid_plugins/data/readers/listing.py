"""Listing folders as users have them: any letter case, system litter, links that loop."""

import os
from collections.abc import Iterator
from pathlib import Path

from lreid_plugins._utils import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
LITTER_FOLDERS = ("__macosx", "$recycle.bin", "system volume information", "@eadir")


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not entry.name.startswith(".")]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(entries, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir() and entry.name.lower() not in LITTER_FOLDERS
    except OSError:  # A link to itself.
        return False


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if _is_folder(entry)]


def image_names(folder: Path) -> list[str]:
    """The sorted names of the images directly in a folder."""
    return [
        entry.name
        for entry in _entries(folder)
        if entry.name.lower().endswith(IMAGE_SUFFIXES) and not _is_folder(entry)
    ]


def walk_images(root: Path) -> Iterator[str]:
    """Relative paths of all images below a folder.

    A link is followed only to a place outside the tree that has not been seen, so none can loop.
    """
    real_root = root.resolve()
    visited = {real_root, *real_root.parents}
    pending = [(root, "")]
    while pending:
        folder, prefix = pending.pop()
        yield from (prefix + name for name in image_names(folder))
        for child in reversed(subfolders(folder)):
            real = child.resolve()
            if real not in visited and not (child.is_symlink() and real.is_relative_to(real_root)):
                visited.add(real)
                pending.append((child, f"{prefix}{child.name}/"))


def find(folder: Path, relative: str) -> Path | None:
    """The existing path that equals `folder / relative` but for letter case."""
    for part in relative.split("/"):
        if not os.access(folder, os.R_OK) or not folder.is_dir():
            return None
        names = [entry.name for entry in _entries(folder) if entry.name.lower() == part.lower()]
        if not names:
            return None
        folder /= part if part in names else names[0]
    return folder
