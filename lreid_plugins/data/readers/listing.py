"""Listing folders as users have them: any letter case, system litter, links that loop."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from lreid_plugins._utils import UserError

# Pillow's formats that hold pictures, and whose readers start no other program.
WANTED_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_KNOWN = {
    suffix: form for suffix, form in Image.registered_extensions().items() if form in WANTED_FORMATS
}
FORMATS, IMAGE_SUFFIXES = tuple(dict.fromkeys(_KNOWN.values())), tuple(_KNOWN)
OTHER_PICTURES = (".heic", ".heif", ".avif", ".jxl", ".dng", ".cr2", ".nef", ".raw", ".psd", ".svg")
CONTACT_SHEETS = "contact-sheets"
"""In a track site. They are pictures, but no crops."""
LITTER_FOLDERS = ("__macosx", "$recycle.bin", "system volume information", "@eadir", CONTACT_SHEETS)

UNREADABLE = "pictures in a format that cannot be read; convert them to JPEG or PNG"
NO_IMAGES = "not images"
HIDDEN = "hidden, or a system's own"
LeftOut = defaultdict[str, list[str]]
"""The paths that a reader did not use, by the reason."""


def _all_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted(found, key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    return [entry for entry in _all_entries(folder) if not entry.name.startswith(".")]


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


def sort_out(folder: Path, prefix: str, left_out: LeftOut) -> tuple[list[str], list[Path]]:
    """The names of a folder's images, and its subfolders. The rest is noted after `prefix`."""
    images, folders = [], []
    for entry in _all_entries(folder):
        name = entry.name.lower()
        if name.startswith(".") or name in LITTER_FOLDERS:
            left_out[HIDDEN].append(prefix + entry.name)
        elif _is_folder(entry):
            folders.append(Path(entry.path))
        elif name.endswith(IMAGE_SUFFIXES):
            images.append(entry.name)
        else:
            left_out[UNREADABLE if name.endswith(OTHER_PICTURES) else NO_IMAGES].append(
                prefix + entry.name
            )
    return images, folders


def walk_images(root: Path, left_out: LeftOut | None = None, prefix: str = "") -> Iterator[str]:
    """The paths of all images below a folder, each after `prefix`.

    A link is followed only to a place outside the tree that has not been seen, so none can loop.
    """
    left_out = defaultdict(list) if left_out is None else left_out
    real_root = root.resolve()
    visited = {real_root, *real_root.parents}
    pending = [(root, prefix)]
    while pending:
        folder, prefix = pending.pop()
        images, children = sort_out(folder, prefix, left_out)
        yield from (prefix + name for name in images)
        for child in reversed(children):
            real = child.resolve()
            if real in visited or (child.is_symlink() and real.is_relative_to(real_root)):
                left_out["links to folders that are read anyway"].append(prefix + child.name)
            else:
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
