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
# Sets that others made from a standard one keep its folders and its name.
DERIVED = re.compile(
    r"occ(luded)?[_ -]?(duke|market|msmt|cuhk)|occluded|partial|\bp-duke", re.IGNORECASE
)


class MissingDataError(UserError):
    """A data set is not there at all, which `data.partial` may excuse."""


@dataclass(frozen=True)
class Layout:
    """How to recognise a set: a word in the name of a folder, and what lies in or below it."""

    name: str
    word: str
    expected: str
    """The usual layout, as shown to a user who lacks the set."""
    source: str = "Unpack the data set again."
    """Where the files that a copy tends to lack come from."""
    absent: str = ""
    """What a user who lacks the whole set should know."""

    def find(
        self, root: Path | None, *contents: str, fits: Callable[[Path], bool] = bool
    ) -> Path | None:
        """The one folder that holds all the contents and `fits`, if there is one."""
        found: dict[Path, Path] = {}
        for top in self._tops(root):
            for level in _levels(top):
                if fitting := [f for f in level if all(find(f, c) for c in contents) and fits(f)]:
                    found |= {folder.resolve(): folder for folder in fitting}
                    break
        plain = [
            f
            for f in found.values()
            if not DERIVED.search(str(f.relative_to(root.parent if root else f)))
        ]
        if len(plain) > 1 or (found and not plain):
            cause = (
                f"could each be {self.name}"
                if plain
                else f"are made from {self.name}, but are not it"
            )
            raise UserError(
                f"Under {root}, these {cause}: {', '.join(map(str, plain or found.values()))}. "
                "Keep "
                "one real copy under the data root, or give a folder itself as NAME=PATH."
            )
        return plain[0] if plain else None

    def locate(
        self, root: Path | None, *contents: str, fits: Callable[[Path], bool] = bool
    ) -> Path:
        if folder := self.find(root, *contents, fits=fits):
            return folder
        raise self.missing(root, contents)

    def missing(self, root: Path | None, *layouts: Sequence[str]) -> MissingDataError:
        """Of a set that is there in part, what it lacks of the nearest of these layouts."""
        lacks = [
            (folder, [content for content in contents if not find(folder, content)], len(contents))
            for top in self._tops(root)
            for level in _levels(top)
            for folder in level
            for contents in layouts
        ]
        if begun := [
            (len(lack), folder, lack) for folder, lack, whole in lacks if 0 < len(lack) < whole
        ]:
            _, folder, lack = min(begun)
            return MissingDataError(
                f"{self.name} is incomplete: {folder} has no {', '.join(lack)}. {self.source}"
            )
        if root is None:
            where = "needs a data root (--data-root or LREID_DATA_ROOT) that holds"
        else:
            where = f"is not under {root}. Expected there"
        return MissingDataError(f"{self.name} {where}: {self.expected} {self.absent}".strip())

    def _tops(self, root: Path | None) -> list[Path]:
        if root is None or not root.is_dir():
            return []
        children = _readable(root)
        return (
            [folder for folder in children if self._named(folder)]
            # The root is one level too high, or is the set's own folder.
            or [f for child in children for f in _readable(child) if self._named(f)]
            or ([root] if self._named(root) else [])
        )

    def _named(self, folder: Path) -> bool:
        return self.word in re.sub(r"[^a-z0-9]", "", folder.name.lower())


def _levels(top: Path) -> Iterator[list[Path]]:
    level = [top]
    for _ in range(MAX_DEPTH):
        yield level
        level = [child for folder in level for child in _readable(folder)]
    yield level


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
