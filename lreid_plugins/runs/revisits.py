"""New data for a site that a run already has. It is a step of its own, under a name of its own."""

import logging
from collections.abc import Collection
from dataclasses import replace
from itertools import count

from lreid_plugins._utils import UserError
from lreid_plugins.data.seen import Seen
from lreid_plugins.data.verify import CheckedDomain
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.seen import lies_at, same_name_error

log = logging.getLogger(__name__)


def check_is_same_site(run: StoredRun, checked: CheckedDomain, source: object) -> None:
    """For a domain that has a site's name only from its path."""
    name = checked.domain.name
    if not lies_at(run.folder, run.record, run.record.site_of(name), checked):
        raise same_name_error(name, source)


def as_revisit(
    run: StoredRun, checked: CheckedDomain, history: Seen, taken: Collection[str]
) -> CheckedDomain:
    """The domain under the next free name, such as night-2."""
    domain, name = checked.domain, checked.domain.name
    if name in run.record.unseen:
        raise UserError(
            f"The run already has {name!r}, as an unseen domain. To learn it all the same, give it "
            "another name, with NAME=PATH."
        )
    site, contents = run.record.site_of(name), checked.contents
    if all((site, r.identity) in history.labels_of(contents.get(r.path)) for r in domain.records):
        raise UserError(
            f"The run already has a domain named {name!r}, with all of these images. Give new "
            "ones, or another name with NAME=PATH."
        )
    free = next(free for number in count(2) if (free := f"{name}-{number}") not in taken)
    log.info("The run has %s already. Its new data is learned and scored as %s.", name, free)
    held = domain.validation and replace(domain.validation, name=free)
    return CheckedDomain(replace(domain, name=free, validation=held), checked.contents)
