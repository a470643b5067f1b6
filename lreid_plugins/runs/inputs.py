"""Domains as a run uses them: cut, checked and fingerprinted."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lreid_plugins._utils import UserError, refuse
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.sampler import check_has_negatives
from lreid_plugins.data.readers.listing import HIDDEN, NO_IMAGES
from lreid_plugins.data.record import identities
from lreid_plugins.data.seen import Seen
from lreid_plugins.data.selection import select_training
from lreid_plugins.data.verify import (
    CheckedDomain,
    read_contents,
    scoring_problems,
    shared_names_problem,
)
from lreid_plugins.store.records import DomainFacts
from lreid_plugins.training.streams import check_names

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
        variant=domain.variant or ("tracks" if domain.is_track_site else ""),
        generated=domain.generated,
        camera_rule=domain.has_cameras,
        clothes_rule=domain.clothes_rule,
        attributes=checked.attributes_digest,
        protocol="tracklet" if domain.by_tracklet else "image",
        unlike_published=list(domain.unlike_published),
        counts=domain.counts(),
        train_identities=" ".join(chosen) if all(map(str.isdecimal, chosen)) else None,
    )


def read_all(
    seen: Sequence[Domain], unseen: Sequence[Domain], settings: Settings
) -> tuple[list[CheckedDomain], list[str]]:
    """The seen domains and then the unseen, each image read once, and what is wrong with them."""
    check_names([domain.name for domain in (*seen, *unseen)])
    seen = [select_training(domain, settings.data) for domain in seen]
    problems = [f"{d.name!r} has no query and gallery to test on." for d in unseen if not d.test]
    checked = []
    for domain in (*seen, *(replace(domain, train=()) for domain in unseen)):
        log.info("Checking the images of %s.", domain.name)
        contents, unreadable = read_contents(domain, domain.records)
        checked.append(CheckedDomain(domain, contents))
        problems += unreadable
        if problem := shared_names_problem(domain, settings.data):
            problems.append(problem)
        _warn_about(domain)
    return checked, problems


def settle(
    to_learn: Sequence[CheckedDomain],
    unseen: Sequence[CheckedDomain],
    history: Seen,
    sites: Mapping[str, str],
    settings: Settings,
    in_batches: bool,
) -> tuple[list[CheckedDomain], list[str]]:
    """The same domains, with nobody tested who is trained on, and what would stop a run on them.

    `history` is what the model has seen, and gains these domains. `sites` has the earlier site of
    each domain that is new data for one.
    """
    settled, problems = [], []
    for checked in to_learn:
        site = sites.get(checked.domain.name, checked.domain.name)
        settled.append(kept := history.keep_sides(checked, site, settings.data))
        history.add(kept, site)
        if problem := _training_problem(kept.domain, checked.domain, in_batches):
            problems.append(problem)
    for checked in unseen:
        domain, known = history.without_trained(checked, None)
        settled.append(CheckedDomain(domain, checked.contents))
        if known and not domain.test:
            problems.append(f"{domain.name} is not unseen: the model is trained on its people.")
        elif known:
            log.info("%s: %d people are trained on, and so not tested.", domain.name, known)
    for checked in settled:
        problems += scoring_problems(checked.domain)
        if checked.domain.test:
            history.note_unknown(checked.domain.name)
    return settled, problems


def _training_problem(domain: Domain, given: Domain, in_batches: bool) -> str:
    if given.train and not domain.train:
        return f"{domain.name}: the run tests on all of its people, so none can be trained on."
    if not domain.train:
        return f"{domain.name!r} has no training images. Use it as unseen."
    try:
        if in_batches:
            check_has_negatives(domain.name, len(identities(domain.train)))
    except UserError as error:
        return str(error)
    return ""


def check_data(
    seen: Sequence[Domain],
    unseen: Sequence[Domain],
    history: Seen,
    settings: Settings,
    in_batches: bool,
) -> tuple[list[CheckedDomain], list[CheckedDomain]]:
    """A new run's seen and unseen domains. All their problems are told together."""
    checked, problems = read_all(seen, unseen, settings)
    count = len(seen)
    settled, more = settle(checked[:count], checked[count:], history, {}, settings, in_batches)
    refuse("Some data cannot be used:", problems + more)
    return settled[:count], settled[count:]


def _warn_about(domain: Domain) -> None:
    if domain.is_track_site:
        log.info("%s is a track site: it is learned from, and its scores are null.", domain.name)
    elif not domain.test:
        log.warning("%s has no test images, so its scores will be null.", domain.name)
    for mismatch in domain.unlike_published:
        log.warning("%s is not as published: %s.", domain.name, mismatch)
    left_out = domain.reading.left_out if domain.reading else {}
    for reason, paths in left_out.items():
        if reason not in (HIDDEN, NO_IMAGES):
            log.warning(
                "%s: left out %d, such as %s: %s.", domain.name, len(paths), paths[0], reason
            )
