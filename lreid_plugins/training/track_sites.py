"""A track site's experience, with its linked tracks as its people."""

import logging
from typing import Any

from torch import Tensor

from lreid_plugins.data.loading.streams import (
    DomainExperience,
    LabelledImages,
    avalanche_dataset,
)
from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.tracks.linking import Links, link_site
from lreid_plugins.training.feeding import features_of

log = logging.getLogger(__name__)

MAX_KEPT = 25_000
"""Up to this many images' descriptors are kept, which saves `scatter` a pass of its own."""


class Linker:
    """Links a site's tracks with a strategy's network as it is now."""

    def __init__(self, reid: Any, keep: bool = False) -> None:
        self.reid, self.keep = reid, keep
        self.descriptors: Tensor | None = None

    def links(self, site: LabelledImages) -> Links:
        images, module = avalanche_dataset(site, site.labels), StageDescriptor(self.reid.model)

        def describe(places: Tensor) -> Tensor:
            rows = features_of(self.reid, module, images, places.tolist())
            if self.keep and len(site) <= MAX_KEPT:
                if self.descriptors is None:
                    self.descriptors = rows.new_empty(len(site), rows.shape[1])
                self.descriptors[places] = rows
            return rows

        return link_site(site.domain, describe)

    def labelled(self, experience: DomainExperience) -> DomainExperience:
        """With labels that go on from the model's."""
        parts, first = [], self.reid.model.num_identities
        for part in experience.parts:
            people = self.links(part).people if part.domain.is_track_site else []
            parts.append(LabelledImages(part.domain, part.records, part.cache, first, people))
            first += len(parts[-1].classes)
            if people:
                counts = len(people), len(parts[-1].classes)
                log.info("%s: its %d tracks are taken as %d people.", part.domain.name, *counts)
        return experience.relabelled(parts)
