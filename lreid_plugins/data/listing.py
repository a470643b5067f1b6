"""Listing folders as users have them: any letter case, system litter, links that loop."""

import os
from collections.abc import Iterator
from pathlib import Path

from lreid_plugins.errors import UserError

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


def walk_images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Relative paths of all images below a folder. A link back up the tree is not followed."""
    real = folder.resolve()
    above |= {real, *real.parents}
    yield from image_names(folder)
    for child in subfolders(folder):
        if child.resolve() not in above:
            yield from (f"{child.name}/{path}" for path in walk_images(child, above))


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
