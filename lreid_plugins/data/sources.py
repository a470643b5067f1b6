"""From what a user names (a data set, a folder, a manifest) to domains."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError, absolute, refuse, unknown
from lreid_plugins._utils.files import expanded
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.folder import read_folder
from lreid_plugins.data.readers.manifest import manifest_name, read_manifest
from lreid_plugins.data.readers.standard.locate import MissingDataError
from lreid_plugins.data.readers.standard.random_splits import TAKE_SPLIT_FILES
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.plugins.specs import DatasetSpec

log = logging.getLogger(__name__)

DomainLike = Domain | DatasetSpec | PathLike


def find_data_root(given: PathLike | None) -> Path | None:
    root = given or os.environ.get("LREID_DATA_ROOT")
    return absolute(root) if root else None


def split_name(text: str) -> tuple[str | None, str]:
    """`NAME=PATH` as its two parts. An existing path that contains `=` has no name."""
    name, equals, rest = text.partition("=")
    if text.startswith("=") and text.count("=") > 1:  # The name itself begins with the sign.
        name, equals, rest = text.rpartition("=")
    return (name, rest) if equals and not expanded(text).exists() else (None, text)


def named_place(source: PathLike | Domain) -> Domain:
    """The name and the images' place of a folder or manifest, without reading it."""
    if isinstance(source, Domain):
        return source
    name, target = split_name(str(source))
    path = absolute(target)
    is_manifest = path.is_file() or (bool(path.suffix) and not path.exists())
    default = manifest_name(path) if is_manifest else path.name
    return Domain(name or default, root=path.parent if is_manifest else path)


class DomainLoader:
    def __init__(self, registry: Registry, root: Path | None, settings: DataSettings) -> None:
        self.registry, self.root, self.settings = registry, root, settings
        for name in settings.split_files:
            if name not in TAKE_SPLIT_FILES:
                raise UserError(
                    f"data.split_files.{name}: only {', '.join(TAKE_SPLIT_FILES)} have random "
                    "splits. Give any other split as a manifest with a split column."
                )

    def load(self, source: DomainLike) -> Domain:
        domain, protocol = self._load(source), self.settings.protocol
        if protocol == "auto":
            return domain
        # A sequence may mix video with still images, which are then scored as they are.
        by_tracklet = protocol == "tracklet" and any(record.tracklet for record in domain.test)
        held_out = domain.validation and replace(domain.validation, by_tracklet=by_tracklet)
        return replace(domain, by_tracklet=by_tracklet, validation=held_out)

    def _load(self, source: DomainLike) -> Domain:
        if isinstance(source, Domain):
            return source
        if isinstance(source, DatasetSpec):
            return source.load(self.root, self.settings)
        if not isinstance(source, str):
            return self._read_path(Path(source), None)
        name, target = split_name(source)
        dataset = self._dataset(target)
        domain = self._load(dataset) if dataset else self._read_path(Path(target), name)
        return domain if name is None else replace(domain, name=name)

    def load_all(
        self, seen: Sequence[DomainLike], unseen: Sequence[DomainLike]
    ) -> tuple[list[Domain], list[Domain], list[str]]:
        """The seen and unseen domains, and the names that `data.partial` leaves out."""
        loaded: tuple[list[Domain], list[Domain]] = ([], [])
        problems, absent = [], {}
        for sources, domains in zip((seen, unseen), loaded, strict=True):
            for source in sources:
                try:
                    domains.append(self.load(source))
                except MissingDataError as error:
                    absent[str(getattr(source, "name", source))] = str(error)
                except UserError as error:
                    problems.append(str(error))
        advice = ""
        if absent and not (self.settings.partial and loaded[0]):
            problems = [*absent.values(), *problems]
            advice = " Nothing is downloaded: get missing sets from their authors"
            advice += ", or run without them with --set data.partial=true." if loaded[0] else "."
        refuse(f"Some data cannot be used.{advice}", problems)
        if absent:
            log.warning("A partial run, without %s.", ", ".join(absent))
        return *loaded, list(absent)

    def identify(self, source: DomainLike) -> tuple[str, Domain | None]:
        """The name that `load` would give and, unless it is a data set's, its place."""
        if isinstance(source, DatasetSpec):
            return source.name, None
        if isinstance(source, str):
            name, target = split_name(source)
            if dataset := self._dataset(target):
                return name or dataset.name, None
        place = named_place(source)
        return place.name, place

    def is_named_by_its_path(self, source: DomainLike) -> bool:
        """Then two sites can have one name by chance, as london/crops and paris/crops do."""
        if isinstance(source, Domain | DatasetSpec):
            return False
        name, target = split_name(source) if isinstance(source, str) else (None, None)
        return name is None and not (target and self._dataset(target))

    def _dataset(self, name: str) -> DatasetSpec | None:
        """None for what is written like a path."""
        known = self.registry.entries("datasets")
        if name in known or (name.lower() in known and not Path(name).exists()):
            return self.registry.get("datasets", name)
        if expanded(name).exists() or Path(name).suffix or "/" in name:
            return None
        from lreid_plugins.data.readers.from_torchreid import registered

        return registered(name)

    def _read_path(self, path: Path, name: str | None) -> Domain:
        path = expanded(path)
        if not path.exists() and (path.suffix or len(path.parts) > 1):
            raise UserError(f"There is no folder or manifest at {path}. Check the path.")
        if not path.exists():
            error = unknown("data set", path.name, self.registry.entries("datasets"))
            raise UserError(f"{error} There is no folder of that name either.")
        read = read_folder if path.is_dir() else read_manifest
        return Domain.assembled(read(path, name, self.settings))
