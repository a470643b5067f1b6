"""Which people a model has been trained on, and which are held out to test it.

A person is known by the digest of any of their images and, within one labelled site, by their
name. Names that a model made up count for nothing.
"""

import logging
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lreid_plugins._utils import UserError
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.record import Record
from lreid_plugins.data.splitting import split_queries
from lreid_plugins.data.verify import CheckedDomain, scoring_problem, shared_names_problem

log = logging.getLogger(__name__)

LATER_RECORDING = "To score there, label a later recording, of people that the model has not seen."


@dataclass
class Side:
    """The people on one side of the splits."""

    images: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """By an image's digest, each site that has it, with its name for the person."""
    names: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By site."""

    def add(self, site: str, records: Iterable[Record], contents: Mapping[str, str]) -> None:
        for record in records:
            self.names[site].add(record.identity)
            if record.path in contents:
                self.images.setdefault(contents[record.path], []).append((site, record.identity))

    def among(self, checked: CheckedDomain, sites: Iterable[str]) -> set[str]:
        """Those of a domain's people who are on this side. Its names are those of `sites`."""
        domain, contents = checked.domain, checked.contents
        people = {r.identity for r in domain.records if contents.get(r.path) in self.images}
        if not domain.is_track_site:
            named = {record.identity for record in domain.records} - domain.made_names
            for site in sites:
                people |= named & self.names[site]
        return people


@dataclass
class Seen:
    trained: Side = field(default_factory=Side)
    tested: Side = field(default_factory=Side)
    unknown: list[str] = field(default_factory=list)
    """Sites that the weights were trained on, and whose images are no longer known."""

    def add(self, checked: CheckedDomain, site: str, *, learned: bool = True) -> None:
        domain = checked.domain
        if learned:
            self.trained.add(site, domain.train, checked.contents)
        self.tested.add(site, domain.held_out, checked.contents)

    def labels_of(self, image: str | None) -> list[tuple[str, str]]:
        """Each site that has the image with this digest, with its name for the person."""
        return [
            label for s in (self.trained, self.tested) for label in s.images.get(image or "", ())
        ]

    def sites_like(self, checked: CheckedDomain) -> set[str]:
        """Those that have one of this domain's images under the same person's name."""
        domain = checked.domain
        return {
            site
            for record in domain.records
            for site, person in self.labels_of(checked.contents.get(record.path))
            if person == record.identity and person not in domain.made_names
        }

    def without_trained(
        self, checked: CheckedDomain, site: str | None, by_name: bool = True
    ) -> tuple[Domain, int]:
        """The domain less its test people who were trained on, and how many those are.

        `site` is the site that it is known to be of. A stored split no longer says which names a
        model made up, so its people are not looked for `by_name`.
        """
        domain, sites = checked.domain, set()
        if by_name:
            sites = self.sites_like(checked) | ({site} if site else set())
        tested = CheckedDomain(replace(domain, train=(), validation=None), checked.contents)
        known = self.trained.among(tested, sites)
        return (_testing_without(domain, known) if known else domain), len(known)

    def note_unknown(self, name: str) -> None:
        if self.unknown:
            log.warning(
                "Could not check whether the weights were trained on people of %s: they have "
                "learned %s, whose images are no longer on record.",
                name,
                ", ".join(self.unknown),
            )

    def keep_sides(
        self, checked: CheckedDomain, site: str, settings: DataSettings
    ) -> CheckedDomain:
        """A domain that is about to be learned, with everyone on the side that they were on.

        Whoever was trained on is never tested, and whoever is tested is never trained on.
        """
        domain, sites = checked.domain, self.sites_like(checked) | {site}
        trained = self.trained.among(checked, sites) | _copied_into_training(checked)
        tested = self.tested.among(checked, sites)
        leave_test = trained & {record.identity for record in domain.held_out}
        leave_training = tested & {record.identity for record in domain.train}
        if not (leave_test or leave_training):
            return checked

        # Someone who has been on both sides, as two people, can go to neither.
        to_training = leave_test - tested if settings.train_identities is None else set()
        to_test = set() if domain.is_track_site else leave_training - trained
        train = [*_without(domain.train, leave_training), *_only(domain.held_out, to_training)]
        query, gallery = split_queries(_only(domain.train, to_test), settings.split_seed)
        moved = replace(
            domain,
            train=sorted(set(train), key=lambda record: record.path),
            query=[*domain.query, *query],
            gallery=[*domain.gallery, *gallery],
        )
        moved = _testing_without(moved, leave_test)
        _explain(domain, moved, len(leave_test), len(leave_training))
        return CheckedDomain(moved, checked.contents)


def kept_apart(
    seen: Sequence[Domain], unseen: Sequence[Domain], settings: DataSettings
) -> tuple[list[Domain], list[Domain]]:
    """For a hand-written loop, which reads no image beforehand: each is known by its file."""

    def by_files(domain: Domain) -> CheckedDomain:
        home = domain.name if domain.reader else str(domain.root)
        files = {r.path: posixpath.normpath(posixpath.join(home, r.path)) for r in domain.records}
        return CheckedDomain(domain, files)

    history, settled = Seen(), []
    for domain in seen:
        if problem := shared_names_problem(domain, settings):
            raise UserError(problem)
        checked = history.keep_sides(by_files(domain), domain.name, settings)
        history.add(checked, domain.name)
        settled.append(checked.domain)
    return settled, [history.without_trained(by_files(domain), None)[0] for domain in unseen]


def _only(records: Sequence[Record], people: set[str]) -> list[Record]:
    return [record for record in records if record.identity in people]


def _without(records: Sequence[Record], people: set[str]) -> list[Record]:
    return [record for record in records if record.identity not in people]


def _testing_without(domain: Domain, people: set[str]) -> Domain:
    """If no query keeps a match, nothing is left to test on."""
    held = domain.validation and _testing_without(domain.validation, people)
    rest = replace(
        domain,
        query=_without(domain.query, people),
        gallery=_without(domain.gallery, people),
        validation=held if held and held.test else None,
    )
    return replace(rest, query=(), gallery=()) if scoring_problem(rest) else rest


def _copied_into_training(checked: CheckedDomain) -> set[str]:
    """Of a user's own data, the test people with an image that its training split has too."""
    domain, contents = checked.domain, checked.contents
    if domain.reading is None:  # A published split is kept as it was published.
        return set()
    images = {contents[record.path] for record in domain.train if record.path in contents}
    return {record.identity for record in domain.held_out if contents.get(record.path) in images}


def _explain(before: Domain, after: Domain, untested: int, untrained: int) -> None:
    if untrained:
        what = "tracks" if before.is_track_site else "people"
        log.info(
            "%s: %d %s are tested elsewhere, and so not trained on.", after.name, untrained, what
        )
    if untested and after.test:
        log.info("%s: %d people are trained on, and so not tested.", after.name, untested)
    elif untested and before.test:
        log.warning(
            "%s has no test people left that the model is not trained on, so its scores are "
            "null. %s",
            after.name,
            LATER_RECORDING,
        )
