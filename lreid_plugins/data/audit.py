"""`data check`: what would stop a run on a domain, and what would distort its scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lreid_plugins._utils import UserError
from lreid_plugins._utils.threads import in_threads
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.images import read_image
from lreid_plugins.data.loading.sampler import check_has_negatives
from lreid_plugins.data.readers.standard.published import published_counts
from lreid_plugins.data.record import Record
from lreid_plugins.data.verify import (
    check_domain,
    shared_names_problem,
    unmatched_queries,
)

THUMBNAIL = (8, 16)
NEAR_DUPLICATE = 0.995
"""Correlation of two thumbnails. Re-encoding or resizing a crop stays above it."""
CHUNK = 256


@dataclass(frozen=True)
class Audit:
    name: str
    counts: dict[str, dict[str, int]]
    matches_published: bool | None
    problems: list[str]
    warnings: list[str]
    layout: str | None
    left_out: dict[str, dict[str, Any]]
    protocol: str

    def to_dict(self) -> dict[str, Any]:
        rest = {key: value for key, value in vars(self).items() if key != "counts"}
        return {"name": self.name, **self.counts, **rest}


def audit(domain: Domain, settings: Settings, dataset: str | None) -> Audit:
    """`dataset` is the standard set that the domain was read as, if any."""
    checked, problems = check_domain(domain)
    if problem := shared_names_problem(domain, settings.data):
        problems.append(problem)
    counts = domain.counts()
    if domain.validation:
        counts["validation"] = replace(domain, train=domain.validation.test).counts()["train"]
    warnings = [*domain.unlike_published]
    try:
        check_has_negatives(domain.name, counts["train"]["identities"])
    except UserError as error:
        warnings.append(str(error))
    if domain.is_track_site:
        warnings.append("its identities are tracks, so it is learned from, and its scores are null")
    elif not domain.test:
        warnings.append("it has no test images, so its scores will be null")
    if not domain.has_cameras:
        warnings.append("it has no cameras, so the same-camera rule is off")
    absent, same_view = unmatched_queries(domain)
    copies, near_copies = _duplicates(domain, checked.contents)
    findings = {
        "queries whose person is not in the gallery": [record.path for record in absent],
        "queries that match only in their own camera or tracklet": [r.path for r in same_view],
        "queries with a duplicate in the gallery": copies,
        "queries with a near-duplicate in the gallery": near_copies,
    }
    warnings += [
        f"{what}: {len(found):,}, such as {'; '.join(found[:3])}"
        for what, found in findings.items()
        if found
    ]
    published = (
        not domain.unlike_published if published_counts(dataset or "", domain.variant) else None
    )
    layout, left_out = domain.reading or (None, {})
    omissions = {
        why: {"files": len(paths), "such_as": paths[:3]} for why, paths in left_out.items()
    }
    protocol = "tracklet" if domain.by_tracklet else "image"
    return Audit(domain.name, counts, published, problems, warnings, layout, omissions, protocol)


def _thumbnails(domain: Domain, records: Sequence[Record]) -> NDArray[np.float32]:
    def thumbnail(record: Record) -> NDArray[np.float32]:
        small = read_image(domain, record.path).resize(THUMBNAIL, Image.Resampling.BOX)
        pixels = np.asarray(small, dtype=np.float32)
        pixels = (pixels - pixels.mean((0, 1))).ravel()
        return pixels / max(float(np.linalg.norm(pixels)), 1e-6)

    return np.stack(list(in_threads(thumbnail, records)))


def _duplicates(domain: Domain, contents: dict[str, str]) -> tuple[list[str], list[str]]:
    """Pairs that the camera rule drops cannot inflate a score, and are not listed."""
    queries = [record for record in domain.query if record.path in contents]
    gallery = [record for record in domain.gallery if record.path in contents]
    copies: list[str] = []
    near_copies: list[str] = []
    if not (queries and gallery):
        return copies, near_copies
    first, second = _thumbnails(domain, queries), _thumbnails(domain, gallery)
    by_content: dict[str, list[Record]] = {}
    for record in gallery:
        by_content.setdefault(contents[record.path], []).append(record)
    for start in range(0, len(queries), CHUNK):
        for query, row in zip(
            queries[start:], first[start : start + CHUNK] @ second.T, strict=False
        ):
            same = by_content.get(contents[query.path], [])
            near = [gallery[index] for index in np.flatnonzero(row > NEAR_DUPLICATE)]
            for found, candidates in ((copies, same), (near_copies, near)):
                counted = (r for r in candidates if not domain.is_dropped(r, query))
                if twin := next(counted, None):
                    found.append(f"{query.path} and {twin.path}")
                    break
    return copies, near_copies
