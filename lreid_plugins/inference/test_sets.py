"""A domain's test people, less those whom a model was trained on."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lreid_plugins._utils import PathLike, UserError, refuse
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.seen import LATER_RECORDING
from lreid_plugins.data.sources import DomainLoader, find_data_root
from lreid_plugins.data.verify import CheckedDomain, check_domain
from lreid_plugins.inference.embedder import Embedder
from lreid_plugins.store.domains import StoredDomains
from lreid_plugins.store.seen import lies_at, same_name_error

log = logging.getLogger(__name__)


class Tested(NamedTuple):
    domain: Domain
    """Without anyone whom the models were trained on."""
    trained_people: int
    """How many were left out for that."""
    unknown: list[str]
    """Sites that the weights have learned, and that it could not be checked against."""


def find_test_set(
    embedders: Sequence[Embedder], source: Any, data_root: PathLike | None, moved: Any = ()
) -> Tested:
    """A domain of the first one's run keeps its stored split. Any other is read as --domain is."""
    first, run = embedders[0], embedders[0].run
    places = StoredDomains(run, data_root, moved) if run else None
    stored = run.setup.domains.keys() - run.record.purged if run else set()
    is_stored = isinstance(source, str) and source in stored
    if places and is_stored:
        split, domain = places.restore(source)
        changes = split.changes(domain, domain.test)
        refuse(
            f"The test images of {source} are gone or changed (see --data-root, --moved):", changes
        )
        checked = CheckedDomain(domain, split.contents)
    else:
        root = places.root if places else find_data_root(data_root)
        loader = DomainLoader(first.registry, root, first.settings.data)
        checked, problems = check_domain(replace(loader.load(source), train=()))
        refuse(f"{checked.domain.name} cannot be scored:", problems)
    name = checked.domain.name
    if not checked.domain.test:
        raise UserError(f"{name} has no query and gallery to test on. {LATER_RECORDING}")

    trained_people, unknown = 0, []
    for embedder in embedders:
        seen = embedder.seen
        if is_stored:
            domain, count = seen.without_trained(checked, None, by_name=False)
        else:
            site = _site_of(
                embedder, checked, source if loader.is_named_by_its_path(source) else None
            )
            domain, count = seen.without_trained(checked, site)
        checked, trained_people = CheckedDomain(domain, checked.contents), trained_people + count
        seen.note_unknown(name)
        unknown += [site for site in seen.unknown if site not in unknown]
    if not checked.domain.test:
        raise UserError(
            f"The model was trained on {trained_people} of the people of {name}, and too few "
            f"others are left to test on. {LATER_RECORDING}"
        )
    if trained_people:
        log.info("%s: %d people were trained on, and are left out.", name, trained_people)
    return Tested(checked.domain, trained_people, unknown)


def _site_of(embedder: Embedder, checked: CheckedDomain, path: Any) -> str | None:
    """The run's site whose names a domain uses. `path` is given if it has its name from that."""
    run, name = embedder.run, checked.domain.name
    if run is None:
        return None
    site = run.record.site_of(name)
    if path is None or lies_at(run.folder, run.record, site, checked):
        return site
    named = {record.identity for record in checked.domain.test} - checked.domain.made_names
    if named & embedder.seen.trained.names[site]:
        raise same_name_error(name, path)
    return None


def find_domain(
    embedder: Embedder, source: Any, data_root: PathLike | None, moved: Any = ()
) -> Domain:
    return find_test_set([embedder], source, data_root, moved).domain
