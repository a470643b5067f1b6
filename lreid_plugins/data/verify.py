"""What must hold of a domain before training starts, and its fingerprint."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from lreid_plugins._utils import UserError, digest
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins._utils.threads import in_threads
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.images import MAX_FILE_BYTES, open_image, read_image
from lreid_plugins.data.record import CLOTHES, Record


def _checked_digest(domain: Domain, known: Mapping[str, str], relative: str) -> str | UserError:
    try:
        if domain.reader is not None or domain.root is None:
            return content_digest(read_image(domain, relative).tobytes())
        path = domain.root / relative
        if not path.is_file():
            return UserError(f"{path}: no such image file")
        if path.stat().st_size > MAX_FILE_BYTES:
            return UserError(f"{path}: over {MAX_FILE_BYTES >> 20} MiB; crop it to the person")
        content = path.read_bytes()
        if (found := content_digest(content)) != known.get(relative):
            open_image(path, io.BytesIO(content))
        return found
    except OSError as error:
        return UserError(f"{relative}: {error.strerror or error}")
    except UserError as error:
        return error


def read_contents(
    domain: Domain, records: Sequence[Record], known: Mapping[str, str] | None = None
) -> tuple[dict[str, str], list[str]]:
    """A digest of each image that decodes, by its path, and what is wrong with the others.

    A file that still has its `known` digest decoded before, and is not decoded again.
    """
    paths = list(dict.fromkeys(record.path for record in records))
    digests = in_threads(partial(_checked_digest, domain, known or {}), paths)
    found = dict(zip(paths, digests, strict=True))
    manifest, rows = domain.listed_in or (None, {})
    problems = [
        f"{manifest.name}, row {rows[path]}: {value}" if manifest and path in rows else str(value)
        for path, value in found.items()
        if isinstance(value, UserError)
    ]
    return {path: value for path, value in found.items() if isinstance(value, str)}, problems


@dataclass(frozen=True)
class CheckedDomain:
    """A domain whose images were all read."""

    domain: Domain
    contents: dict[str, str]

    @cached_property
    def fingerprint(self) -> str:
        """Of the images, labels and split. Moving or renaming a folder does not change it."""
        parts = self.domain.parts().values()
        images = [[(self.contents[r.path], *r.labels) for r in records] for records in parts]
        rules = {"cross camera": self.domain.cross_camera, "by tracklet": self.domain.by_tracklet}
        tracks = [dict(self.domain.tracks)] if self.domain.tracks is not None else []
        clothes = [self._column(CLOTHES)] if self.domain.clothes_rule else []
        return digest(images, *filter(rules.get, rules), *tracks, *clothes)

    @property
    def attributes_digest(self) -> str:
        """Empty if there are none."""
        columns = {name: self._column(name) for name in self.domain.attributes}
        return digest(columns) if columns else ""

    def _column(self, name: str) -> list[str]:
        return [self.domain.attribute(name, record) for record in self.domain.records]


def check_domain(domain: Domain) -> tuple[CheckedDomain, list[str]]:
    """The domain, and every problem that would make a run on it fail or mislead."""
    contents, problems = read_contents(domain, domain.records)
    return CheckedDomain(domain, contents), problems + scoring_problems(domain)


def scoring_problems(domain: Domain) -> list[str]:
    parts = [domain, domain.validation] if domain.validation else [domain]
    return [problem for part in parts if (problem := scoring_problem(part))]


def unmatched_queries(domain: Domain) -> tuple[list[Record], list[Record]]:
    """Queries whose person is not in the gallery, and those whose every match is dropped."""
    matches = defaultdict(list)
    for record in domain.gallery:
        matches[record.identity].append(record)
    present = [query for query in domain.query if query.identity in matches]
    absent = [query for query in domain.query if query.identity not in matches]
    return absent, [q for q in present if all(domain.is_dropped(m, q) for m in matches[q.identity])]


def scoring_problem(domain: Domain) -> str | None:
    """Why a domain that has test images cannot be scored, if it cannot."""
    absent, same_view = unmatched_queries(domain)
    if not domain.test or len(absent) + len(same_view) < len(domain.query):
        return None
    if not domain.query and not domain.has_cameras:
        return f"{domain.name} has no queries. It needs people with two images or tracklets."
    if domain.query and not same_view:
        return (
            f"{domain.name}: no query's identity occurs in the gallery. "
            "Check that both spell identities alike."
        )
    if domain.clothes_rule:
        return (
            f"{domain.name}: no query has a match from another camera in other clothes. Add people "
            "who change, or set data.clothes_rule=false."
        )
    return (
        f"{domain.name}: no query has a match, because the camera rule drops matches from the "
        "query's own camera or tracklet. Add people seen by two cameras or, for a site with one "
        "camera, turn the rule off with --set data.camera_rule=false."
    )


def leaked_identities(domain: Domain) -> list[str]:
    """Identities that are both trained on and tested."""
    trained = {record.identity for record in domain.train}
    return sorted(trained & {record.identity for record in domain.test})


def shared_names_problem(domain: Domain, settings: DataSettings) -> str | None:
    """The same people on both sides would inflate the scores. The same numbers alone would not."""
    leaked = leaked_identities(domain)
    if not leaked or settings.splits_number_anew or domain.is_track_site:  # Tracks are no names.
        return None
    return (
        f"{domain.name}: {len(leaked)} identities, such as {leaked[0]!r}, are in both train and "
        "test. Keep each person on one side, or remove the split so that one is drawn. Set "
        "data.splits_number_anew=true only if each split numbers other people from the start. "
        "Where they are the same people or animals, that hides the leak, and the scores are too "
        "high."
    )
