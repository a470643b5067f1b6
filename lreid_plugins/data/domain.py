"""A domain: one site's labelled images, split into train, query and gallery."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lreid_plugins._utils.errors import UserError
from lreid_plugins._utils.files import PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

SPLITS = ("train", "query", "gallery")
_TEXT = {str, type(None)}


class Record(NamedTuple):
    """One image. Identities, cameras and tracklets are text, and belong to their domain."""

    path: str
    identity: str
    camera: str | None = None
    tracklet: str | None = None

    @property
    def view(self) -> tuple[str, str]:
        """Images of one identity that share this are too alike to count as a match."""
        if self.camera is not None:
            return "camera", self.camera
        return ("image", self.path) if self.tracklet is None else ("tracklet", self.tracklet)

    def is_dropped_for(self, query: Record, cross_camera: bool = False) -> bool:
        """The camera rule: this gallery image is left out of that query's ranking."""
        return self.view == query.view and (cross_camera or self.identity == query.identity)


def _as_record(given: Sequence[Any]) -> Record:
    """Plain tuples, paths and numbers are taken too."""
    if type(given) is Record and _TEXT.issuperset(map(type, given)):
        return given
    path, identity, *rest = given
    return Record(str(path), str(identity), *(None if v is None else str(v) for v in rest))


@dataclass(frozen=True)
class Domain:
    """Record paths are relative to `root`, or are keys for `reader`."""

    name: str
    train: Sequence[Record] = field(default=(), repr=False)
    query: Sequence[Record] = field(default=(), repr=False)
    gallery: Sequence[Record] = field(default=(), repr=False)
    root: Path | None = None
    reader: Callable[[str], Image] | None = field(default=None, repr=False, compare=False)
    variant: str = ""
    """Which release or part of a data set this is, such as "detected" or "cut"."""
    generated: bool = False
    validation: Domain | None = field(default=None, repr=False)
    """Held-out training identities, as a query set and gallery."""
    listed_in: tuple[Path, Mapping[str, int]] | None = field(
        default=None, repr=False, compare=False
    )
    """The manifest and each path's row in it, for messages."""
    cross_camera: bool = False
    """A query is ranked against other cameras alone, so its own camera's strangers drop out too."""

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise UserError("A domain needs a name. Write NAME=PATH.")
        if self.root is not None:
            object.__setattr__(self, "root", Path(self.root).absolute())
        elif self.reader is None:
            raise UserError(f"The domain {self.name!r} needs a root folder or a reader.")
        for split in SPLITS:
            object.__setattr__(self, split, tuple(map(_as_record, getattr(self, split))))

    @property
    def test(self) -> tuple[Record, ...]:
        """The queries, then the gallery."""
        return (*self.query, *self.gallery)

    @property
    def has_cameras(self) -> bool:
        return any(record.camera is not None for record in self.test or self.train)

    def parts(self) -> dict[str, Sequence[Record]]:
        """The three splits, and the validation ones if there are any."""
        parts = {split: getattr(self, split) for split in SPLITS}
        if self.validation:
            parts["validation_query"] = self.validation.query
            parts["validation_gallery"] = self.validation.gallery
        return parts

    def counts(self) -> dict[str, dict[str, int]]:
        """The images, identities and cameras of each split."""
        return {
            split: {
                "images": len(records := getattr(self, split)),
                "identities": len({record.identity for record in records}),
                "cameras": len({record.camera for record in records} - {None}),
            }
            for split in SPLITS
        }

    @staticmethod
    def from_folder(path: PathLike, name: str | None = None, **settings: Any) -> Domain:
        """A folder for each person, Market-style file names, or train/query/gallery folders.

        `settings` are those of `data.*`: split_seed, test_fraction and frames_per_tracklet.
        """
        from lreid_plugins.config.settings import build_settings
        from lreid_plugins.data.readers.folder import read_folder

        return read_folder(Path(path), name, build_settings({"data": settings}).data)

    @staticmethod
    def from_csv(path: PathLike, name: str | None = None, **settings: Any) -> Domain:
        """A manifest with path and person, and optionally camera, split and tracklet."""
        from lreid_plugins.config.settings import build_settings
        from lreid_plugins.data.readers.manifest import read_manifest

        return read_manifest(Path(path), name, build_settings({"data": settings}).data)

    @staticmethod
    def from_datasets(name: str, *, train: Any = (), query: Any = (), gallery: Any = ()) -> Domain:
        """Indexable data sets whose items are (image, identity) or (image, identity, camera)."""
        from lreid_plugins.data.readers.in_memory import read_datasets

        return read_datasets(name, {"train": train, "query": query, "gallery": gallery})


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts numbers inside text by value: 2 comes before 10."""
    parts = re.split(r"([0-9]{1,18})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def identities(records: Iterable[Record]) -> list[str]:
    """The records' identities, smallest first."""
    return sorted({record.identity for record in records}, key=natural_key)
