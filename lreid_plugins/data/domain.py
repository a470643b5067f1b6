"""A domain: one site's labelled images, split into train, query and gallery."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lreid_plugins._utils import PathLike, UserError
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.readers.folder import read_folder
from lreid_plugins.data.readers.in_memory import read_datasets
from lreid_plugins.data.readers.labels import Reading
from lreid_plugins.data.readers.manifest import read_manifest
from lreid_plugins.data.record import CLOTHES, SPLITS, Record

if TYPE_CHECKING:
    from PIL.Image import Image

_TEXT = {str, type(None)}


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
    by_tracklet: bool = False
    """Tracklets are scored instead of images, each by the mean of its frames' features."""
    reading: Reading | None = field(default=None, repr=False, compare=False)
    unlike_published: Sequence[str] = field(default=(), repr=False, compare=False)
    """How a standard set's counts differ from the published ones."""
    digests: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Of files that must not have changed when they are read."""
    tracks: Mapping[str, tuple[int, int]] | None = field(default=None, repr=False)
    """Set if the identities are tracks: each one's first and last frame, where they are known."""
    made_names: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """Identities that a model named. Another file may give the same names to other people."""
    attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    """A manifest's other columns: by name, and then by path. Empty cells are left out."""
    clothes_rule: bool = False
    """A query's own person in the same clothes drops out of its ranking."""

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
    def held_out(self) -> tuple[Record, ...]:
        """The test and the validation images."""
        return (*self.test, *(self.validation.test if self.validation else ()))

    @property
    def records(self) -> tuple[Record, ...]:
        return (*self.train, *self.held_out)

    @property
    def is_track_site(self) -> bool:
        return self.tracks is not None

    @property
    def has_cameras(self) -> bool:
        return any(record.camera is not None for record in self.test or self.train)

    def attribute(self, name: str, record: Record) -> str:
        return self.attributes.get(name, {}).get(record.path, "")

    def is_dropped(self, candidate: Record, query: Record) -> bool:
        """Whether the camera rule or the clothes rule leaves it out of the query's ranking."""
        same_person = candidate.identity == query.identity
        if candidate.view == query.view:
            return same_person or self.cross_camera
        if self.clothes_rule and same_person:
            return self.attribute(CLOTHES, candidate) == self.attribute(CLOTHES, query)
        return False

    def parts(self) -> dict[str, Sequence[Record]]:
        """The three splits, and the validation ones if there are any."""
        parts = {split: getattr(self, split) for split in SPLITS}
        if self.validation:
            parts["validation_query"] = self.validation.query
            parts["validation_gallery"] = self.validation.gallery
        return parts

    def with_validation(self, query: Sequence[Record], gallery: Sequence[Record]) -> Domain:
        held_out = replace(self, train=(), query=query, gallery=gallery, validation=None)
        return replace(self, validation=held_out)

    @classmethod
    def assembled(cls, fields: dict[str, Any]) -> Domain:
        """From what a reader of own data gives."""
        held_out, domain = fields.pop("validation"), cls(**fields)
        return domain.with_validation(*held_out) if held_out else domain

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
        """From a folder for each person, Market-style file names, or train/query/gallery folders.

        Args:
            path: the folder.
            name: by default the folder's.
            settings: those of `data.*`, such as split_seed, test_fraction and frames_per_tracklet.
        """
        chosen = build_settings({"data": settings}).data
        domain = Domain.assembled(read_folder(Path(path), name, chosen))
        check_clothes_rule([domain], chosen)
        return domain

    @staticmethod
    def from_csv(path: PathLike, name: str | None = None, **settings: Any) -> Domain:
        """From a manifest with path and person, and optionally camera, split and tracklet.

        Args:
            path: the CSV file.
            name: by default the file's.
            settings: those of `data.*`, such as split_seed, test_fraction and frames_per_tracklet.
        """
        chosen = build_settings({"data": settings}).data
        domain = Domain.assembled(read_manifest(Path(path), name, chosen))
        check_clothes_rule([domain], chosen)
        return domain

    @staticmethod
    def from_datasets(name: str, *, train: Any = (), query: Any = (), gallery: Any = ()) -> Domain:
        """The domain `name`, from indexable data sets for `train`, `query` and `gallery`.

        Their items are (image, identity) or (image, identity, camera).
        """

        return Domain(name, **read_datasets({"train": train, "query": query, "gallery": gallery}))


def check_clothes_rule(domains: Sequence[Domain], settings: DataSettings) -> None:
    """A sequence may mix domains with and without clothes. If none has any, it is a mistake."""
    if settings.clothes_rule and not any(domain.clothes_rule for domain in domains):
        raise UserError(
            f"data.clothes_rule would do nothing: the clothes in {domains[0].name} are unknown. "
            "Give a manifest with a `clothes` column, or PRCC's or LTCC's folder."
        )
