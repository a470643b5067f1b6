"""A track site's experience, with its linked tracks as its people."""

import logging

from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.tracks.linking import link_site
from lreid_plugins.training.context import Context
from lreid_plugins.training.streams import (
    DomainExperience,
    LabelledImages,
    avalanche_dataset,
)

log = logging.getLogger(__name__)


def links_of(context: Context, site: LabelledImages) -> list[int]:
    """By the strategy's network as it is now."""
    images = avalanche_dataset(site, site.labels)
    module = StageDescriptor(context.model)
    return link_site(site.domain, lambda rows: context.features_of(module, images, rows.tolist()))


def with_linked_people(context: Context, experience: DomainExperience) -> DomainExperience:
    """The labels go on from the model's."""
    parts = []
    first = context.model.num_identities
    for part in experience.parts:
        people = links_of(context, part) if part.domain.is_track_site else []
        parts.append(
            LabelledImages(part.domain, part.records, part.cache, first, people, part.unlabelled)
        )
        first += len(parts[-1].classes)
        if people:
            counts = len(people), len(parts[-1].classes)
            log.info("%s: its %d tracks are taken as %d people.", part.domain.name, *counts)
    return experience.relabelled(parts)
