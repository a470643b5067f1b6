"""Training labels that are hidden or spoiled on purpose, as `data.label_*` asks.

A run stores the true labels, by which it keeps trained and tested people apart. These follow from
them and from `data.split_seed`, so every method and every seed learns from the same ones.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lreid_plugins._utils import seed_for, shuffled
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.record import Record, identities
from lreid_plugins.data.splitting import by_identity

LEAST_LABELLED = 2
"""Of a person's images. One alone would not show how they vary."""


class TrainingImages(NamedTuple):
    labelled: Sequence[Record]
    unlabelled: Sequence[Record]
    """Their identities are blank."""


def training_images(domain: Domain, settings: DataSettings) -> TrainingImages:
    """A track site has no labels to hide."""
    if domain.is_track_site or (settings.label_rate, settings.label_noise) == (1, 0):
        return TrainingImages(domain.train, ())
    hidden = _hidden(domain.train, settings.label_rate, settings.split_seed)
    labelled = [record for record in domain.train if record not in hidden]
    unlabelled = [record._replace(identity="") for record in domain.train if record in hidden]
    return TrainingImages(_spoiled(labelled, settings.label_noise, settings.split_seed), unlabelled)


def _hidden(records: Sequence[Record], rate: float, seed: int) -> set[Record]:
    hidden = set()
    for images in by_identity(records).values():
        kept = max(LEAST_LABELLED, math.floor(rate * len(images) + 0.5))
        hidden.update(shuffled(images, seed, "hidden labels")[kept:])
    return hidden


def _spoiled(records: Sequence[Record], share: float, seed: int) -> Sequence[Record]:
    """Each chosen image gets any one of the other people, all equally likely."""
    people = identities(records)
    if len(people) < 2:
        return records
    place_of = {person: place for place, person in enumerate(people)}
    chosen = set(shuffled(records, seed, "spoiled labels")[: round(share * len(records))])

    def with_another_person(record: Record) -> Record:
        places_on = 1 + seed_for(seed, "wrong person", record.path) % (len(people) - 1)
        other = people[(place_of[record.identity] + places_on) % len(people)]
        return record._replace(identity=other)

    return [with_another_person(record) if record in chosen else record for record in records]
