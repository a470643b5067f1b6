"""From a data set's indices to a batch on the device."""

from collections.abc import Iterator, Sequence

import torch
from avalanche.benchmarks.utils import AvalancheDataset
from torch import Tensor

from lreid_plugins._utils.threads import in_threads
from lreid_plugins._utils.transfer import upload_together
from lreid_plugins.compute.ranks import Ranks
from lreid_plugins.training.streams import RAW


class Feeder:
    """All ranks ask for the same batches. Each image is decoded, and cached, by one of them."""

    def __init__(self, dataset: AvalancheDataset, device: torch.device, ranks: Ranks) -> None:
        self.dataset = dataset.with_transforms(RAW)
        self.device = device
        self.ranks = ranks
        self.labels = dataset.targets

    def decode(self, indices: Sequence[int]) -> Tensor:
        """N × H × W × 3, with zeros where another rank has the image."""
        of_this_rank = [
            n for n, index in enumerate(indices) if index % self.ranks.count == self.ranks.index
        ]
        # A rank that has none of them still needs their size.
        items = list(
            in_threads(self.dataset.__getitem__, [indices[n] for n in of_this_rank or [0]])
        )
        decoded = torch.stack([item[0].permute(1, 2, 0) for item in items])
        if len(of_this_rank) == len(indices):
            return decoded
        whole = decoded.new_zeros(len(indices), *decoded.shape[1:])
        whole[of_this_rank] = decoded[: len(of_this_rank)]
        return whole

    def send(self, decoded: Tensor, indices: Sequence[int], *more: Tensor) -> list[Tensor]:
        """uint8 images, labels, task labels and `more`, in one copy."""
        labels = torch.tensor([int(self.labels[index]) for index in indices])
        parts = decoded, labels, torch.zeros_like(labels), *more
        images, *rest = upload_together(parts, self.device)
        self.ranks.add_up([images])
        return [images.permute(0, 3, 1, 2), *rest]

    def batch(self, indices: Sequence[int]) -> list[Tensor]:
        return self.send(self.decode(indices), indices)


class OrderedBatches:
    """Images in a given order. Unlike a DataLoader, it draws no random number."""

    def __init__(self, feeder: Feeder, indices: Sequence[int], batch_size: int) -> None:
        self.feeder, self.indices, self.batch_size = feeder, indices, batch_size

    def __len__(self) -> int:
        return -(-len(self.indices) // self.batch_size)

    def __iter__(self) -> Iterator[list[Tensor]]:
        for start in range(0, len(self.indices), self.batch_size):
            yield self.feeder.batch(self.indices[start : start + self.batch_size])
