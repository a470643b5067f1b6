"""A track site's experience, with its linked tracks as its people."""

import logging
from typing import TYPE_CHECKING

from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.tracks.linking import Links, link_site
from lreid_plugins.training.feeding import features_of
from lreid_plugins.training.streams import (
    DomainExperience,
    LabelledImages,
    avalanche_dataset,
)

if TYPE_CHECKING:
    from lreid_plugins.training.coordinator import Coordinator

log = logging.getLogger(__name__)


def links_of(reid: "Coordinator", site: LabelledImages) -> Links:
    """By the strategy's network as it is now."""
    images, module = avalanche_dataset(site, site.labels), StageDescriptor(reid.model)
    return link_site(site.domain, lambda rows: features_of(reid, module, images, rows.tolist()))


def with_linked_people(reid: "Coordinator", experience: DomainExperience) -> DomainExperience:
    """The labels go on from the model's."""
    parts, first = [], reid.model.num_identities
    for part in experience.parts:
        people = links_of(reid, part).people if part.domain.is_track_site else []
        parts.append(LabelledImages(part.domain, part.records, part.cache, first, people))
        first += len(parts[-1].classes)
        if people:
            counts = len(people), len(parts[-1].classes)
            log.info("%s: its %d tracks are taken as %d people.", part.domain.name, *counts)
    return experience.relabelled(parts)
