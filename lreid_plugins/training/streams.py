"""Domains as an Avalanche scenario."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from typing import Any

from avalanche.benchmarks import CLScenario, EagerCLStream
from avalanche.benchmarks.scenarios.dataset_scenario import DatasetExperience
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.benchmarks.utils.transform_groups import TransformGroups
from torch import Tensor
from torch.utils.data import Dataset

from lreid_plugins._utils import UserError
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.imperfect import training_images
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.data.loading.images import ImageCache
from lreid_plugins.data.record import Record, identities

RAW = "raw"
"""The transform group that leaves images as uint8. `train` and `eval` normalise them."""


class LabelledImages(Dataset[tuple[Tensor, int]]):
    """Records as uint8 images, with identities numbered from `first_label`."""

    imperfection = (1.0, 0.0)
    """The label rate and the label noise that the records were made with."""

    def __init__(
        self,
        domain: Domain,
        records: Sequence[Record],
        cache: ImageCache,
        first_label: int,
        people: Sequence[int] = (),
        unlabelled: Sequence[Record] = (),
    ) -> None:
        """`people` gives each identity a number from 0, where linked tracks share one."""
        self.domain, self.records, self.cache = domain, records, cache
        self.unlabelled = unlabelled
        """Further training images, whose labels are hidden. They are no items."""
        numbers = zip(identities(records), people or range(len(records)), strict=False)
        label_of = {name: first_label + number for name, number in numbers}
        self.classes = sorted(set(label_of.values()))
        self.labels = [label_of[record.identity] for record in records]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.cache.get(self.domain, self.records[index].path), self.labels[index]


def avalanche_dataset(images: Dataset[Any], labels: Sequence[int]) -> AvalancheDataset:
    """Items are (image, label, task label), the one form that all of Avalanche's plugins take."""
    return AvalancheDataset(
        [images],
        data_attributes=[
            DataAttribute(list(labels), "targets"),
            DataAttribute([0] * len(labels), "targets_task_labels", use_in_getitem=True),
        ],
        transform_groups=TransformGroups({"train": normalise, "eval": normalise, RAW: None}),
    )


class DomainExperience(DatasetExperience):
    """One domain's training images, or its queries followed by its gallery.

    Joint training is one experience with several domains as its parts.
    """

    follows_tracks = False
    """A track site's people are counted only when it is learned, so later labels are not final."""

    def __init__(self, parts: Sequence[LabelledImages], *, is_test: bool) -> None:
        super().__init__(dataset=_joined(parts))
        self.parts, self.is_test = parts, is_test
        self.domain = parts[0].domain
        self.name = "+".join(part.domain.name for part in parts)
        self.classes_in_this_experience = [label for part in parts for label in part.classes]
        self.task_label = 0
        self.task_labels = [0]

    def relabelled(self, parts: Sequence[LabelledImages]) -> "DomainExperience":
        """A copy, in the same place of the same stream."""
        other = copy(self)
        other.parts = parts
        other._dataset = _joined(parts)
        other.classes_in_this_experience = [label for part in parts for label in part.classes]
        return other


def _joined(parts: Sequence[LabelledImages]) -> AvalancheDataset:
    dataset, *others = (avalanche_dataset(part, part.labels) for part in parts)
    for other in others:
        dataset = dataset.concat(other)
    return dataset


def check_names(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"Two domains are named {name!r}. Rename one with NAME=PATH.")


def build_scenario(
    seen: Sequence[Domain],
    unseen: Sequence[Domain],
    settings: DataSettings,
    first_label: int = 0,
    already_learned: int = 0,
) -> CLScenario:
    """The streams train, test, unseen and validation. No label occurs in two experiences.

    The first `already_learned` seen domains are only tested.
    """
    check_names([domain.name for domain in (*seen, *unseen)])
    train_cache = ImageCache(settings.image_size, settings.cache_mb)
    test_cache = ImageCache(settings.image_size, settings.cache_mb, settings.test_resize)
    members = {
        "train": seen[already_learned:],
        "test": seen,
        "unseen": unseen,
        "validation": [domain.validation for domain in seen if domain.validation],
    }
    streams = []
    for name, domains in members.items():
        is_test = name != "train"
        experiences = []
        for place, domain in enumerate(domains):
            if is_test:
                images = LabelledImages(domain, domain.test, test_cache, first_label)
            elif domain.train:
                labelled, hidden = training_images(domain, settings)
                images = LabelledImages(domain, labelled, train_cache, first_label, (), hidden)
                images.imperfection = settings.label_rate, settings.label_noise
            else:
                raise UserError(f"{domain.name!r} has no training images. Use it as unseen.")
            first_label += len(images.classes)
            experiences.append(DomainExperience([images], is_test=is_test))
            experiences[-1].follows_tracks = any(d.is_track_site for d in domains[:place])
        streams.append(EagerCLStream(name, experiences))
    scenario = CLScenario(streams)
    for stream in streams:
        stream.benchmark = scenario
    return scenario
