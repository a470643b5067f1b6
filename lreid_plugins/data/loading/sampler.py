"""P×K batches that depend only on a key and the iteration."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError, seed_for
from lreid_plugins.config.settings import TrainSettings

Indices = NDArray[np.intp]
Features = NDArray[np.float32]

LOOK_ALIKES = 4
"""So many of a batch's people resemble each other. If all did, its statistics would be skewed."""
NEAREST = 9
"""They are drawn from so many of those who are most like the first, so that they vary."""


def check_has_negatives(name: str, identities: int) -> None:
    if identities < 2:
        raise UserError(
            f"The domain {name!r} has {identities} training identities, and a batch needs 2. "
            "Add people to it, or use it as unseen."
        )


def _images_by_person(labels: Sequence[int]) -> list[Indices]:
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(np.asarray(labels)[order])) + 1
    return np.split(order, starts)


def _merge_small(pools: list[list[Indices]], least: int) -> list[list[Indices]]:
    """Domains that cannot fill a batch share a pool; if it still cannot, they join the smallest."""
    large = [pool for pool in pools if len(pool) >= least]
    rest = [person for pool in pools if len(pool) < least for person in pool]
    if len(rest) >= least or not large:
        return [*large, rest]
    min(large, key=len).extend(rest)
    return large


class RoundsOfImages:
    """The strong baseline's batches, in which a person with more images comes more often.

    A round deals each person's shuffled images into groups of K. Each batch takes a group from P
    people, until fewer than P have any left.
    """

    def __init__(
        self, people: list[Indices], per_batch: int, group: int, key: tuple[object, ...]
    ) -> None:
        self._people, self._per_batch, self._group, self._key = people, per_batch, group, key
        # Rounds differ in length, so finding a late batch takes all the rounds before it, once.
        self._starts = [0]
        self._dealt: tuple[int, list[list[int]]] = -1, []

    def batch(self, turn: int) -> list[int]:
        while self._starts[-1] <= turn:
            self._starts.append(self._starts[-1] + len(self._round(len(self._starts) - 1)))
        number = bisect(self._starts, turn) - 1
        return self._round(number)[turn - self._starts[number]]

    def _round(self, number: int) -> list[list[int]]:
        if self._dealt[0] != number:
            generator = np.random.default_rng(seed_for(*self._key, "round of images", number))
            self._dealt = number, self._deal(generator)
        return self._dealt[1]

    def _deal(self, generator: np.random.Generator) -> list[list[int]]:
        hands = []
        for images in self._people:
            groups = max(1, len(images) // self._group)
            too_few = len(images) < self._group
            hands.append(generator.choice(images, (groups, self._group), replace=too_few).tolist())
        batches = []
        while len(hands) >= self._per_batch:
            chosen = generator.choice(len(hands), self._per_batch, replace=False)
            batches.append([image for person in chosen for image in hands[person].pop()])
            hands = [hand for hand in hands if hand]
        return batches


def _with_look_alikes(
    looks: Features, leaders: list[int], size: int, generator: np.random.Generator
) -> list[int]:
    """The `leaders` and others like each, after graph sampling (Liao and Shao, CVPR 2022)."""
    batch = list(leaders)
    for leader in leaders:
        nearest_first = np.argsort(-(looks @ looks[leader]), kind="stable")
        others = nearest_first[~np.isin(nearest_first, batch)][:NEAREST]
        count = min(LOOK_ALIKES - 1, size - len(batch))
        batch += generator.choice(others, count, replace=False).tolist()
    return batch


class IdentitySampler:
    """Goes round the shuffled people, P at a time, and drops each round's short last batch.

    Where there are fewer than P people, every batch has them all. The sampler holds no state,
    unlike torchreid's, so training can go on from any iteration.

    Args:
        labels: each image's person.
        settings: they give P, K and how a person's images are chosen.
        key: the batches are a function of it and of the iteration.
        cameras: each image's camera. Images beyond the end of it count as of one camera.
        first_labels: the labels at which a new domain begins, in rising order.
        looks_of: from each person's images to a unit vector for each. With it, a batch is made
            of small groups of people who look alike.
    """

    def __init__(
        self,
        labels: Sequence[int],
        settings: TrainSettings,
        *key: object,
        cameras: Sequence[int] = (),
        first_labels: Sequence[int] = (),
        looks_of: Callable[[list[Indices]], Features] | None = None,
    ) -> None:
        people = _images_by_person(labels)
        self._settings, self._key = settings, key
        self._people_per_batch = min(settings.identities_per_batch, len(people))

        # A batch is drawn from one pool of people: all of them, or those of one domain.
        pools: dict[int, list[Indices]] = {}
        for images in people:
            domain = 0 if settings.mix_domains else bisect(first_labels, labels[images[0]])
            pools.setdefault(domain, []).append(images)
        self._pools = _merge_small(list(pools.values()), self._people_per_batch)
        # By the root, so that a small domain is neither drowned nor learned by heart.
        shares = np.sqrt([sum(map(len, pool)) for pool in self._pools])
        self._rates = shares / shares.sum()

        shape = self._people_per_batch, settings.images_per_identity
        self._rounds_of_images = [
            RoundsOfImages(pool, *shape, key=(*key, number))
            for number, pool in enumerate(self._pools)
        ]

        self._looks = [looks_of(pool) for pool in self._pools] if looks_of else []

        self._cameras = np.full(len(labels), -1)
        self._cameras[: len(cameras)] = cameras

    def batch(self, iteration: int) -> list[int]:
        """The places of its P×K images among `labels`."""
        pool_number, turn = self._turn(iteration)
        if self._settings.sampler == "images":
            return self._rounds_of_images[pool_number].batch(turn)
        generator = self._generator("images", iteration)
        indices: list[int] = []
        for person in self._people(pool_number, turn):
            indices += self._draw_images(self._pools[pool_number][person], generator)
        return indices

    def _people(self, pool_number: int, turn: int) -> list[int]:
        """A batch's people, by their places in the pool."""
        everyone = len(self._pools[pool_number])
        size = self._people_per_batch
        if self._looks:  # Only the first of each group of look-alikes comes from the round.
            size = math.ceil(size / LOOK_ALIKES)
        round_number, place = divmod(turn, everyone // size)
        # The first pool's key has no number, so one domain is drawn alike whether mixed or not.
        pool_key = (pool_number,) if pool_number else ()
        order = self._generator("round", round_number, *pool_key).permutation(everyone)
        people = order[place * size : (place + 1) * size].tolist()
        if not self._looks:
            return people
        generator = self._generator("look-alikes", turn, *pool_key)
        return _with_look_alikes(
            self._looks[pool_number], people, self._people_per_batch, generator
        )

    def _turn(self, iteration: int) -> tuple[int, int]:
        """Which pool fills this batch, and how many it has filled before.

        Each pool's turns are evenly spaced in time, at a rate in proportion to its share.
        """
        turns = np.floor(max(0, iteration - len(self._rates)) * self._rates).astype(int)
        while True:
            pool = int(np.argmin((turns + 1) / self._rates))
            if turns.sum() == iteration:
                return pool, int(turns[pool])
            turns[pool] += 1

    def _draw_images(self, images: Indices, generator: np.random.Generator) -> list[int]:
        """K of one person's images."""
        chosen = []
        if self._settings.sampler == "cameras":
            first = int(generator.choice(images))
            chosen, images = [first], self._partners_of(first, images)
        count = self._settings.images_per_identity - len(chosen)
        too_few = len(images) < count
        if too_few and self._settings.even_repeats:
            return chosen + np.resize(generator.permutation(images), count).tolist()
        return chosen + generator.choice(images, count, replace=too_few).tolist()

    def _partners_of(self, first: int, images: Indices) -> Indices:
        """The person's images from other cameras; else their other images; else that one."""
        elsewhere = images[self._cameras[images] != self._cameras[first]]
        if len(elsewhere):
            return elsewhere
        return images[images != first] if len(images) > 1 else images

    def _generator(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(seed_for(*self._key, *purpose))
