"""The cut to a domain's first identities, and the validation hold-out."""

from dataclasses import replace

from lreid_plugins._utils import UserError
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.record import identities
from lreid_plugins.data.splitting import split_held_out


def ordered_identities(domain: Domain, order: str) -> list[str]:
    """The training identities in the order from which the first N are kept."""
    smallest = identities(domain.train)
    if order == "smallest" or not all(n.isdecimal() and n == str(int(n)) for n in smallest):
        return smallest
    # The published code relabels in the iteration order of a CPython set of the integer ids.
    names = [record.identity for record in sorted(domain.train, key=lambda record: record.path)]
    return [str(number) for number in set(map(int, names))]


def select_training(domain: Domain, settings: DataSettings) -> Domain:
    """Hold out the validation identities, then keep the first `train_identities`."""
    held, limit = settings.validation_identities, settings.train_identities
    if domain.is_track_site or (not held and limit is None):
        return domain
    names = ordered_identities(domain, settings.identity_order)
    if held:
        if held >= len(names):
            raise UserError(
                f"data.validation_identities={held} leaves nothing to train on: {domain.name!r} "
                f"has {len(names)} training identities. Hold out fewer."
            )
        names, held_names = names[:-held], set(names[-held:])
        held_out = [record for record in domain.train if record.identity in held_names]
        domain = domain.with_validation(*split_held_out(held_out, settings))
    kept = set(names[:limit])
    return replace(domain, train=[record for record in domain.train if record.identity in kept])
