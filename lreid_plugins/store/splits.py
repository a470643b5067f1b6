"""A run's own copy of each domain's split, which is never derived again."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from lreid_plugins.data.domain import Domain
from lreid_plugins.data.record import SPLITS, Record
from lreid_plugins.data.verify import CheckedDomain, read_contents
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import StoredFile

OF_DOMAIN = (
    "name",
    "variant",
    "generated",
    "cross_camera",
    "by_tracklet",
    "tracks",
    "attributes",
    "clothes_rule",
)


class StoredSplit(StoredFile):
    name: str
    root: dict[str, str] | None
    """Ways to the images' folder; None if they did not come from files."""
    variant: str
    generated: bool
    cross_camera: bool = False
    by_tracklet: bool = False
    tracks: dict[str, tuple[int, int]] | None = None
    attributes: dict[str, dict[str, str]] = Field(default_factory=dict)
    clothes_rule: bool = False
    columns: tuple[str, ...] = (*Record._fields, "content")
    splits: dict[str, list[Any]]

    @classmethod
    def save(
        cls, checked: CheckedDomain, data_root: Path | None, run: Path, into: RunFolder
    ) -> None:
        """`into` is the folder `run`, or the stage that is going to become it."""
        domain, root = checked.domain, None
        if domain.root and not domain.reader:
            inside = data_root is not None and domain.root.is_relative_to(data_root)
            place = domain.root.relative_to(data_root or "") if inside else Path(domain.root.name)
            root = {"absolute": str(domain.root), "in_data_root": place.as_posix()}
            with suppress(ValueError):  # There is no way from one Windows drive to another.
                root["from_run"] = Path(os.path.relpath(domain.root, run.resolve())).as_posix()
        splits = {
            name: [[*record, checked.contents[record.path]] for record in records]
            for name, records in domain.parts().items()
        }
        fields = {key: getattr(domain, key) for key in OF_DOMAIN}
        fields["attributes"] = {  # Nothing is kept about an image that the run leaves out.
            name: {r.path: values[r.path] for r in domain.records if r.path in values}
            for name, values in domain.attributes.items()
        }
        split = cls(root=root, splits=splits, **fields)
        split.write(into.split(domain.name), indent=None)

    @cached_property
    def parts(self) -> dict[str, list[Record]]:
        return {name: [Record(*row[:-1]) for row in rows] for name, rows in self.splits.items()}

    @cached_property
    def contents(self) -> dict[str, str]:
        return {row[0]: row[-1] for rows in self.splits.values() for row in rows}

    def find_root(self, run: Path, data_root: Path | None) -> Path:
        """Under the data root, where it was, or moved along with the run.

        A wrong guess does no harm, because the images are then compared with their digests.
        """
        assert self.root is not None
        original = Path(self.root["absolute"])
        places = [data_root / self.root["in_data_root"]] if data_root else []
        places += [original, run.resolve() / self.root.get("from_run", original)]
        some = [records[0].path for records in self.parts.values() if records]
        return next((p for p in places if any((p / path).is_file() for path in some)), places[0])

    def on(self, place: Domain) -> Domain:
        """The stored split, with its images read from where `place` has its own."""
        fields: dict[str, Any] = {split: self.parts[split] for split in SPLITS}
        fields |= {key: getattr(self, key) for key in OF_DOMAIN}
        domain = replace(place, validation=None, **fields)
        if "validation_query" not in self.parts:
            return domain
        return domain.with_validation(
            self.parts["validation_query"], self.parts["validation_gallery"]
        )

    def checked(self) -> CheckedDomain:
        """As it was when it was stored. Its images cannot be read from this."""
        return CheckedDomain(self.on(Domain(self.name, root=Path())), self.contents)

    def changes(self, domain: Domain, records: Sequence[Record]) -> list[str]:
        """The images that are gone or no longer what they were."""
        contents, problems = read_contents(domain, records, self.contents)
        changed = [path for path, content in contents.items() if content != self.contents[path]]
        return problems + [f"{self.name}: {path} has changed" for path in changed]
