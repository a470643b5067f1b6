"""A run's own copy of each domain's split, which is never derived again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lreid_plugins.data.domain import SPLITS, Domain, Record
from lreid_plugins.data.verify import CheckedDomain, read_contents
from lreid_plugins.files import read_json, write_json

FORMAT = 1


def write_split(path: Path, checked: CheckedDomain, data_root: Path | None) -> None:
    domain, root = checked.domain, checked.domain.root
    if root and data_root and root.is_relative_to(data_root):
        root = root.relative_to(data_root)
    content = {
        "format": FORMAT,
        "name": domain.name,
        "root": None if root is None or domain.reader else root.as_posix(),
        "variant": domain.variant,
        "generated": domain.generated,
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
    root: Path | None
    """Relative if it was under the data root; None if the images did not come from files."""
    variant: str
    generated: bool
    parts: dict[str, list[Record]]
    contents: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "StoredSplit":
        content = read_json(path, "format", FORMAT)
        splits = content["splits"]
        return cls(
            content["name"],
            None if content["root"] is None else Path(content["root"]),
            content["variant"],
            content["generated"],
            {name: [Record(*row[:-1]) for row in rows] for name, rows in splits.items()},
            {row[0]: row[-1] for rows in splits.values() for row in rows},
        )

    def on(self, place: Domain) -> Domain:
        """The stored split, with its images read from where `place` has its own."""
        domain = replace(
            place,
            name=self.name,
            variant=self.variant,
            generated=self.generated,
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
