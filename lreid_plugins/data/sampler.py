"""P×K batches that depend only on a key and the iteration."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lreid_plugins.errors import UserError
from lreid_plugins.hashing import seed_for
from lreid_plugins.settings import TrainSettings


def check_batch_fits(name: str, identities: int, settings: TrainSettings) -> None:
    if identities < settings.identities_per_batch:
        fix = f"train.identities_per_batch={identities}" if identities > 1 else "it as unseen"
        raise UserError(
            f"The domain {name!r} has {identities} training identities, and a batch needs "
            f"{settings.identities_per_batch}. Add people to it, or use {fix}."
        )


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
    ) -> None:
        order = np.argsort(labels, kind="stable")
        self._members = np.split(order, np.flatnonzero(np.diff(np.asarray(labels)[order])) + 1)
        self._people, self._images = settings.identities_per_batch, settings.images_per_identity
        self._key = key
        self._cameras = None
        if settings.sampler == "cameras":  # Images beyond `cameras` count as of one camera.
            self._cameras = np.array([*cameras, *[-1] * len(labels)][: len(labels)])

    def batch(self, iteration: int) -> list[int]:
        round_, place = divmod(iteration, len(self._members) // self._people)
        order = self._generator("round", round_).permutation(len(self._members))
        generator = self._generator("images", iteration)
        indices: list[int] = []
        for person in order[place * self._people : (place + 1) * self._people]:
            indices += self._images_of(self._members[person], generator)
        return indices

    def _images_of(self, members: NDArray[np.intp], generator: np.random.Generator) -> list[int]:
        chosen = []
        if self._cameras is not None:
            chosen = [first := int(generator.choice(members))]
            elsewhere = members[self._cameras[members] != self._cameras[first]]
            members = next(m for m in (elsewhere, members[members != first], members) if len(m))
        count = self._images - len(chosen)
        return chosen + generator.choice(members, count, replace=len(members) < count).tolist()

    def _generator(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(seed_for(*self._key, *purpose))
