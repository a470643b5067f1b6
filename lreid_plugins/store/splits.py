"""A run's own copy of each domain's split, which is never derived again."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lreid_plugins._utils.files import read_json, write_json
from lreid_plugins.data.domain import SPLITS, Domain, Record
from lreid_plugins.data.verify import CheckedDomain, read_contents

FORMAT = 1


def write_split(path: Path, checked: CheckedDomain, data_root: Path | None, run: Path) -> None:
    domain, root = checked.domain, None
    if domain.root and not domain.reader:
        inside = data_root is not None and domain.root.is_relative_to(data_root)
        root = {
            "absolute": str(domain.root),
            "in_data_root": domain.root.relative_to(data_root or "").as_posix()
            if inside
            else domain.root.name,
        }
        with suppress(ValueError):  # There is no way from one Windows drive to another.
            root["from_run"] = Path(os.path.relpath(domain.root, run.resolve())).as_posix()
    content = {
        "format": FORMAT,
        "name": domain.name,
        "root": root,
        "variant": domain.variant,
        "generated": domain.generated,
        "cross_camera": domain.cross_camera,
        "columns": [*Record._fields, "content"],
        "splits": {
            name: [[*record, checked.contents[record.path]] for record in records]
            for name, records in domain.parts().items()
        },
    }
    write_json(path, content, indent=None)


@dataclass(frozen=True)
class StoredSplit:
    name: str
    root: dict[str, str] | None
    """Ways to the images' folder; None if they did not come from files."""
    variant: str
    generated: bool
    cross_camera: bool
    parts: dict[str, list[Record]]
    contents: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "StoredSplit":
        content = read_json(path, "format", FORMAT)
        splits = content["splits"]
        return cls(
            content["name"],
            content["root"],
            content["variant"],
            content["generated"],
            content.get("cross_camera", False),
            {name: [Record(*row[:-1]) for row in rows] for name, rows in splits.items()},
            {row[0]: row[-1] for rows in splits.values() for row in rows},
        )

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
        domain = replace(
            place,
            name=self.name,
            variant=self.variant,
            generated=self.generated,
            cross_camera=self.cross_camera,
            validation=None,
            **{split: self.parts[split] for split in SPLITS},  # type: ignore[arg-type]
        )
        if "validation_query" not in self.parts:
            return domain
        query, gallery = self.parts["validation_query"], self.parts["validation_gallery"]
        return replace(domain, validation=replace(domain, train=(), query=query, gallery=gallery))

    def changes(self, domain: Domain, records: Sequence[Record]) -> list[str]:
        """The images that are gone or no longer what they were."""
        contents, problems = read_contents(domain, records)
        changed = [path for path, content in contents.items() if content != self.contents[path]]
        return problems + [f"{self.name}: {path} has changed" for path in changed]
