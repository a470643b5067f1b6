"""Finding a standard set under a data root, whichever project's layout it follows."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lreid_plugins._utils import UserError, refuse
from lreid_plugins.data.readers.listing import find, image_names, subfolders
from lreid_plugins.data.record import Record

MAX_DEPTH = 3


class MissingDataError(UserError):
    """A data set is not there at all, which `data.partial` may excuse."""


@dataclass(frozen=True)
class Layout:
    """How to recognise a set: a word in the name of a folder, and what lies in or below it."""

    name: str
    word: str
    expected: str
    """The usual layout, as shown to a user who lacks the set."""

    def candidates(self, root: Path | None, *contents: str) -> Iterator[Path]:
        """The folders that hold all the contents, shallowest first."""
        if root is None or not root.is_dir():
            return
        children = _readable(root)
        level = (
            [folder for folder in children if self._named(folder)]
            # The root is one level too high, or is the set's own folder.
            or [f for child in children for f in _readable(child) if self._named(f)]
            or ([root] if self._named(root) else [])
        )
        for _ in range(MAX_DEPTH + 1):
            yield from (f for f in level if all(find(f, content) for content in contents))
            level = [child for folder in level for child in _readable(folder)]

    def locate(self, root: Path | None, *contents: str) -> Path:
        for folder in self.candidates(root, *contents):
            return folder
        raise self.missing(root)

    def missing(self, root: Path | None) -> MissingDataError:
        if root is None:
            where = "needs a data root (--data-root or LREID_DATA_ROOT) that holds"
        else:
            where = f"is not under {root}. Expected there"
        return MissingDataError(f"{self.name} {where}: {self.expected}")

    def _named(self, folder: Path) -> bool:
        return self.word in re.sub(r"[^a-z0-9]", "", folder.name.lower())


def _readable(folder: Path) -> list[Path]:
    return subfolders(folder) if os.access(folder, os.R_OK | os.X_OK) else []


def inside(folder: Path, relative: str) -> Path:
    found = find(folder, relative) if relative else folder
    if found is None:
        raise UserError(f"{folder} has no {relative}. Unpack the data set again.")
    return found


def read_names(
    root: Path, relative: str, pattern: str, camera: Callable[[int], int] | int = int
) -> list[Record]:
    """Records from file names that match `pattern`, with the groups `id` and `camera`.

    Only the name is matched. torchreid matches the whole path, so that a folder named run1_c2
    gives every image the same identity.
    """
    folder = inside(root, relative)
    matcher, prefix = re.compile(pattern, re.IGNORECASE), folder.relative_to(root)
    records, strangers = [], []
    for name in image_names(folder):
        if match := matcher.match(name):
            number = camera if isinstance(camera, int) else camera(int(match["camera"]))
            records.append(Record((prefix / name).as_posix(), str(int(match["id"])), str(number)))
        else:
            strangers.append(name)
    refuse(f"These images in {folder} are not named like the set's. Move them away:", strangers)
    if not records:
        raise UserError(f"{folder} holds no images. Unpack the data set again.")
    return records


def only(records: Sequence[Record], names: set[str]) -> list[Record]:
    return [record for record in records if record.identity in names]


def without(records: Sequence[Record], names: set[str]) -> list[Record]:
    return [record for record in records if record.identity not in names]
