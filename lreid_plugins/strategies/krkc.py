"""Knowledge refreshing and consolidation: a working model and a slow memory teach each other."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import (
    ReIDModel,
    ReIDStrategy,
    StrategyPlugin,
    TrainStep,
    TwoNetworks,
    fuse,
    option,
)
from lreid_plugins.losses import divergence, hardest_distances, triplet
from lreid_plugins.strategies.parts import copy_of

KEPT_EACH = 2
PEOPLE_IN_TURN = 8


def smoothed_triplet(features: Tensor, labels: Tensor) -> Tensor:
    positive, negative = hardest_distances(features, labels)
    return (0.7 * F.softplus(positive - negative) + 0.3 * F.softplus(negative - positive)).mean()


def mutual_loss(guide: Tensor, logits: Tensor, temperature: float) -> Tensor:
    """Both sides' divergence from the softmax of their mean logits. Only `logits` learn."""
    sides = guide.detach() / temperature, logits / temperature
    middle = ((sides[0] + sides[1]) / 2).softmax(1)
    first, second = (divergence(side.softmax(1), middle) for side in sides)
    return temperature**2 / 2 * (first + second)


def least_typical(features: Tensor, labels: Tensor, person: Tensor) -> Tensor:
    """The places of the person's images that are least like their centre."""
    of_person = (labels == person).nonzero()[:, 0]
    unit = F.normalize(features[of_person])
    return of_person[(unit @ unit.mean(0)).argsort(stable=True)].repeat(KEPT_EACH)[:KEPT_EACH]


def first_places(people: Tensor) -> list[int]:
    """A store was drawn with replacement, and may hold a person several times."""
    return (~(people[:, None] == people).tril(-1).any(1)).nonzero()[:, 0].tolist()


@dataclass(eq=False)
class KRKC(StrategyPlugin):
    """Train two models on new and stored images, test with both, and then merge them."""

    name = "krkc"
    paper = (
        "Yu et al., Lifelong Person Re-Identification via Knowledge Refreshing and "
        "Consolidation, AAAI 2023"
    )
    revision = 2
    loss_names = ("triplet", "memory-identity", "mutual")
    replaces = ("test-feature",)
    stores_images = True

    people: int = option(250, "of each domain, of whom 2 images are kept", published=True, ge=2)
    weight: float = option(1.0, "of the mutual loss", published=True, ge=0)
    temperature: float = option(2.0, "of the mutual loss", published=True, gt=0)
    margin: float = option(0.3, "of the triplet loss on stored images", published=True, ge=0)
    memory_rate: float = option(
        0.1, "the memory's share of the rate; a tenth of it from step 4", published=True, gt=0
    )

    def setup(self, model: ReIDModel) -> None:
        self.memory = copy_of(model)
        # A step is scored with the working model as it was before the merge.
        self.unmerged = copy_of(model).requires_grad_(False)
        self.has_memory = self.merged = False
        self.stores: list[tuple[Tensor, Tensor]] = []
        """For each domain: people × KEPT_EACH images, and each person's label."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.unmerged.requires_grad_(False)

    def module_rate_factor(self) -> float:
        return self.memory_rate * (0.1 if self.current_domain.index >= 3 else 1)

    def embedder(self, model: ReIDModel) -> nn.Module:
        return TwoNetworks(
            self.unmerged if self.merged else model, self.memory if self.has_memory else None
        )

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self.has_memory, self.merged = bool(self.stores), False
        if self.has_memory:
            self.memory.train().load_state_dict(self.current_domain.model.state_dict())
        self.distinct = [first_places(people) for _, people in self.stores]

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        working, labels = step.output, step.labels
        if not self.has_memory:
            return {"triplet": smoothed_triplet(working.pooled, labels)}
        memory = step.forward(step.images, self.memory)
        old_images, old_labels = self._replayed(len(labels) // KEPT_EACH)
        replayed = step.forward(old_images), step.forward(old_images, self.memory)
        triplets = [smoothed_triplet(side.pooled, labels) for side in (working, memory)]
        triplets += [triplet(side.pooled, old_labels, self.margin) for side in replayed]
        mutual = mutual_loss(memory.logits, working.logits, self.temperature)
        mutual = mutual + mutual_loss(working.logits, memory.logits, self.temperature)
        return {
            "triplet": torch.stack(triplets).sum(),
            "memory-identity": self.current_domain.identity_loss(memory.logits, labels),
            "mutual": self.weight * mutual,
        }

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        domain = self.current_domain
        features, labels = domain.features(), domain.labels
        everyone = labels.unique()
        people = everyone[torch.randint(len(everyone), (self.people,))]
        kept = torch.cat([least_typical(features, labels, person) for person in people])
        self.stores.append((domain.images(kept).unflatten(0, (-1, KEPT_EACH)), people))
        if self.has_memory:
            self.unmerged.load_state_dict(domain.model.state_dict())
            self.unmerged.requires_grad_(False)
            fuse(domain.model, self.memory.state_dict(), 1 / len(self.stores))
            self.merged = True

    def _replayed(self, people: int) -> tuple[Tensor, Tensor]:
        """The earlier domains take turns to fill the batch, beginning with a random one."""
        stores = len(self.stores)
        turns = (
            torch.arange(max(people, 2)) // PEOPLE_IN_TURN + torch.randint(stores, ())
        ) % stores
        images, labels = [], []
        for place, (kept, kept_labels) in enumerate(self.stores):
            places = torch.tensor(self.distinct[place])
            chosen = places[torch.randperm(len(places))[: int((turns == place).sum())]]
            # One by one, since indexing by a CPU tensor would make a GPU wait.
            images += [kept[person] for person in chosen.tolist()]
            labels += [kept_labels[person].expand(KEPT_EACH) for person in chosen.tolist()]
        return self.current_domain.augment(torch.cat(images)), torch.cat(labels)
