"""What methods may ask of the batches, and what a recipe then comes to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lreid_plugins.config.settings import TrainSettings


class Sampling(NamedTuple):
    """What a method adds to the recipe's way of drawing batches.

    A recipe with `train.sampler=images` keeps its batches as they are.
    """

    look_alikes: bool = False
    """As `train.look_alikes=true`."""
    across_cameras: bool = False
    """As `train.sampler=cameras`."""
    passes: float = 0
    """A later domain gets more epochs, up to the first one's, to draw its images so often."""


def sampler_settings(train: TrainSettings, wishes: Sequence[Sampling]) -> TrainSettings:
    if train.sampler == "images":
        return train
    changes: dict[str, object] = {}
    if any(wish.look_alikes for wish in wishes):
        changes["look_alikes"] = True
    if any(wish.across_cameras for wish in wishes):
        changes["sampler"] = "cameras"
    return train.model_copy(update=changes)


def epochs_on(train: TrainSettings, wishes: Sequence[Sampling], index: int, images: int) -> int:
    """Of the domain at this index. A stated `train.epochs` holds, since the first has no more."""
    passes = max((wish.passes for wish in wishes), default=0)
    drawn_in_an_epoch = train.epoch_length(images, index) * train.batch_size
    needed = math.ceil(passes * images / drawn_in_an_epoch)
    return max(train.epochs_at(index), min(needed, train.epochs_at(0)))
