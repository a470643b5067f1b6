"""P×K batches that depend only on a key and the iteration."""

from bisect import bisect
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError, seed_for
from lreid_plugins.config.settings import TrainSettings

T = TypeVar("T")


def check_batch_fits(name: str, identities: int, settings: TrainSettings) -> None:
    if identities < settings.identities_per_batch:
        fix = f"train.identities_per_batch={identities}" if identities > 1 else "it as unseen"
        raise UserError(
            f"The domain {name!r} has {identities} training identities, and a batch needs "
            f"{settings.identities_per_batch}. Add people to it, or use {fix}."
        )


def _merge_small(pools: list[list[T]], least: int) -> list[list[T]]:
    """Domains that cannot fill a batch share a pool; if it still cannot, they join the smallest."""
    large = [pool for pool in pools if len(pool) >= least]
    rest = [person for pool in pools if len(pool) < least for person in pool]
    if len(rest) >= least or not large:
        return [*large, rest]
    min(large, key=len).extend(rest)
    return large


class IdentitySampler:
    """Goes round the shuffled identities, P at a time, and drops each round's short last batch.

    It holds no state, unlike torchreid's, so training can go on from any iteration.
    """

    def __init__(
        self,
        labels: Sequence[int],
        settings: TrainSettings,
        *key: object,
        cameras: Sequence[int] = (),
        first_labels: Sequence[int] = (),
    ) -> None:
        """`first_labels` are those at which a new domain begins, in rising order."""
        order = np.argsort(labels, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(np.asarray(labels)[order])) + 1)
        pools: dict[int, list[NDArray[np.intp]]] = {}
        for images in members:
            domain = 0 if settings.mix_domains else bisect(first_labels, labels[images[0]])
            pools.setdefault(domain, []).append(images)
        self._pools = _merge_small(list(pools.values()), settings.identities_per_batch)
        # By the root, so that a small domain is neither drowned nor learned by heart.
        self._shares = np.sqrt([sum(map(len, pool)) for pool in self._pools])
        self._even_repeats = settings.even_repeats
        self._people, self._images = settings.identities_per_batch, settings.images_per_identity
        self._key = key
        self._cameras = None
        if settings.sampler == "cameras":  # Images beyond `cameras` count as of one camera.
            self._cameras = np.array([*cameras, *[-1] * len(labels)][: len(labels)])

    def batch(self, iteration: int) -> list[int]:
        pool, turn = self._turn(iteration)
        members = self._pools[pool]
        round_, place = divmod(turn, len(members) // self._people)
        order = self._generator("round", round_, *[pool][:pool]).permutation(len(members))
        generator = self._generator("images", iteration)
        indices: list[int] = []
        for person in order[place * self._people : (place + 1) * self._people]:
            indices += self._images_of(members[person], generator)
        return indices

    def _turn(self, iteration: int) -> tuple[int, int]:
        """Which pool fills this batch, and how many it has filled before.

        Each pool's turns are evenly spaced in time, at a rate in proportion to its share.
        """
        rates = self._shares / self._shares.sum()
        turns = np.floor(max(0, iteration - len(rates)) * rates).astype(int)
        while True:
            pool = int(np.argmin((turns + 1) / rates))
            if turns.sum() == iteration:
                return pool, int(turns[pool])
            turns[pool] += 1

    def _images_of(self, members: NDArray[np.intp], generator: np.random.Generator) -> list[int]:
        chosen = []
        if self._cameras is not None:
            chosen = [first := int(generator.choice(members))]
            elsewhere = members[self._cameras[members] != self._cameras[first]]
            members = next(m for m in (elsewhere, members[members != first], members) if len(m))
        count = self._images - len(chosen)
        if self._even_repeats and len(members) < count:
            return chosen + np.resize(generator.permutation(members), count).tolist()
        return chosen + generator.choice(members, count, replace=len(members) < count).tolist()

    def _generator(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(seed_for(*self._key, *purpose))
