"""A user's folder of images as a domain."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lreid_plugins._utils import UserError, absolute, refuse
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.readers.labels import SPLIT_NAMES, UNSPLIT, assemble, squash
from lreid_plugins.data.readers.listing import image_names, subfolders, walk_images
from lreid_plugins.data.record import Record

log = logging.getLogger(__name__)

MARKET_NAME = re.compile(r"(?P<id>-1|[^\W_]+)_c(?P<camera>\d+)", re.IGNORECASE)
CAMERA_FOLDER = re.compile(r"cam(era)?[ _-]?\d+|cam(era)?[ _-][a-z]", re.IGNORECASE)
TRACKLET_FOLDER = re.compile(r"(tracklet|track|trk)[ _-]?\d+", re.IGNORECASE)
LAYOUTS = "PERSON/x.jpg, PERSON/CAMERA/x.jpg, PERSON/CAMERA/TRACKLET/x.jpg or 0001_c1_x.jpg"
GENERATED_MARK = ".generated"
MAX_DEPTH = 4
MAX_WRAPPERS = 3


def read_folder(path: Path, name: str | None, settings: DataSettings) -> dict[str, Any]:
    root = absolute(path)
    if not root.is_dir():
        raise UserError(f"There is no folder {path}. Check the path.")
    inner = root
    for _ in range(MAX_WRAPPERS):  # Unpacking an archive often adds a level.
        children = subfolders(inner)
        if len(children) != 1 or image_names(inner) or squash(children[0].name) in SPLIT_NAMES:
            break
        inner = children[0]
    parts: dict[str, list[Record]] = {}
    for split, folder in _split_folders(inner):
        prefix = folder.relative_to(root)
        parts.setdefault(split, []).extend(
            record._replace(path=(prefix / record.path).as_posix())
            for record in _read_images(folder)
        )
    if len({record.camera is None for records in parts.values() for record in records}) > 1:
        raise UserError(f"In {root}, only some splits show their cameras. Lay them all out alike.")
    domain = assemble(root.name if name is None else name, root, parts, settings)
    return domain | {"generated": (inner / GENERATED_MARK).exists()}


def _split_folders(folder: Path) -> list[tuple[str, Path]]:
    children = subfolders(folder)
    named = [(SPLIT_NAMES[key], c) for c in children if (key := squash(c.name)) in SPLIT_NAMES]
    if not named:
        return [(UNSPLIT, folder)]
    others = [child.name for child in children if squash(child.name) not in SPLIT_NAMES]
    if others and len(named) == 1:
        raise UserError(
            f"{folder} has the folder {named[0][1].name} beside {others[0]}, so it is unclear "
            "whether these are splits or people. Name the splits train, query and gallery."
        )
    if others:
        log.warning("%s: only the splits are used, not %s.", folder, ", ".join(others))
    return named


def _read_images(folder: Path) -> list[Record]:
    paths = [path.split("/") for path in walk_images(folder)]
    if not paths:
        raise UserError(f"{folder} holds no JPEG, PNG, BMP or WebP images. Expected {LAYOUTS}.")
    depth = min(Counter(map(len, paths)).most_common(1)[0][0], MAX_DEPTH)
    refuse(
        f"These images in {folder} do not lie {depth - 1} folders deep like the rest, so their "
        f"person is unclear. Move them, or use a manifest. Layouts: {LAYOUTS}.",
        ["/".join(parts) for parts in paths if len(parts) != depth],
    )
    names = [MARKET_NAME.match(parts[-1]) for parts in paths]
    by_camera = depth > 1 and all(CAMERA_FOLDER.fullmatch(parts[0]) for parts in paths)
    if depth == 1 or (by_camera and all(names)):
        return _from_names(folder, paths, names)
    if by_camera:
        raise UserError(
            f"The folders in {folder} are named like cameras, and the first level must be people. "
            "Arrange them as PERSON/CAMERA/x.jpg, or use a manifest."
        )
    if depth == 2:
        return _from_people(paths, names)
    if depth == 3 and all(TRACKLET_FOLDER.fullmatch(parts[1]) for parts in paths):
        return [Record("/".join(parts), parts[0], None, parts[1]) for parts in paths]
    return [Record("/".join(parts), *parts[:-1]) for parts in paths]


def _from_names(
    folder: Path, paths: Sequence[list[str]], names: Sequence[re.Match[str] | None]
) -> list[Record]:
    refuse(
        f"The person in these images in {folder} is unknown. Layouts: {LAYOUTS}.",
        ["/".join(parts) for parts, name in zip(paths, names, strict=True) if not name],
    )
    return [
        Record("/".join(parts), name["id"], str(int(name["camera"])))
        for parts, name in zip(paths, names, strict=True)
        if name and name["id"] != "-1"  # Market's mark for a box that shows nobody.
    ]


def _from_people(paths: Sequence[list[str]], names: Sequence[re.Match[str] | None]) -> list[Record]:
    """Market-style names inside a person's folder still tell the camera."""
    all_named = all(names)
    return [
        Record("/".join(parts), parts[0], str(int(name["camera"])) if name and all_named else None)
        for parts, name in zip(paths, names, strict=True)
    ]
