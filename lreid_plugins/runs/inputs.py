"""Domains as a run uses them: cut, checked and fingerprinted."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lreid_plugins._utils import UserError, refuse
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.sampler import check_batch_fits
from lreid_plugins.data.loading.streams import check_names
from lreid_plugins.data.readers.listing import HIDDEN, NO_IMAGES
from lreid_plugins.data.record import identities
from lreid_plugins.data.selection import select_training
from lreid_plugins.data.verify import CheckedDomain, check_domain, leaked_identities
from lreid_plugins.store.records import DomainFacts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    seen: list[CheckedDomain]
    unseen: list[CheckedDomain]
    missing: list[str]
    root: Path | None

    @property
    def domains(self) -> list[Domain]:
        return [checked.domain for checked in (*self.seen, *self.unseen)]


def facts_of(checked: CheckedDomain) -> DomainFacts:
    domain, chosen = checked.domain, identities(checked.domain.train)
    return DomainFacts(
        fingerprint=checked.fingerprint,
        variant=domain.variant or "tracks" * domain.is_track_site,
        generated=domain.generated,
        camera_rule=domain.has_cameras,
        protocol="tracklet" if domain.by_tracklet else "image",
        unlike_published=list(domain.unlike_published),
        counts=domain.counts(),
        train_identities=" ".join(chosen) if all(map(str.isdecimal, chosen)) else None,
    )


def check_data(
    seen: Sequence[Domain],
    unseen: Sequence[Domain],
    missing: list[str],
    root: Path | None,
    settings: Settings,
    in_batches: bool,
) -> Data:
    """Read every image once, and tell all the problems together."""
    check_names([domain.name for domain in (*seen, *unseen)])
    seen = [select_training(domain, settings.data) for domain in seen]
    problems = [f"{d.name!r} has no query and gallery to test on." for d in unseen if not d.test]
    for domain in seen if in_batches else ():
        try:
            check_batch_fits(domain.name, len(identities(domain.train)), settings.train)
        except UserError as error:
            problems.append(str(error))
    checked = []
    for domain in (*seen, *(replace(domain, train=()) for domain in unseen)):
        log.info("Checking the images of %s.", domain.name)
        result, found = check_domain(domain)
        checked.append(result)
        problems += found
        _warn_about(domain)
    refuse("Some data cannot be used:", problems)
    return Data(checked[: len(seen)], checked[len(seen) :], missing, root)


def _warn_about(domain: Domain) -> None:
    if domain.is_track_site:
        log.info("%s is a track site: it is learned from, and its scores are null.", domain.name)
    elif not domain.test:
        log.warning("%s has no test images, so its scores will be null.", domain.name)
    for mismatch in domain.unlike_published:
        log.warning("%s is not as published: %s.", domain.name, mismatch)
    for reason, paths in domain.reading.left_out.items() if domain.reading else ():
        if reason not in (HIDDEN, NO_IMAGES):
            log.warning(
                "%s: left out %d, such as %s: %s.", domain.name, len(paths), paths[0], reason
            )
    if leaked := leaked_identities(domain):
        log.warning(
            "%d identities of %s, such as %r, are in both train and test, which inflates scores.",
            len(leaked),
            domain.name,
            leaked[0],
        )
