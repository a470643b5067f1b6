"""What `scatter` keeps of each domain, and the metric that follows from several."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lreid_plugins import discriminant

Entry = dict[str, Tensor]
"""One domain's packed statistics and, if its step moved the network, `change` and `shift`."""


class Statistics(NamedTuple):
    mean: Tensor
    """D values."""
    total: Tensor
    """The D × D covariance of all images."""
    within: Tensor
    """The D × D covariance of images around their own person's mean."""
    freedom: Tensor
    """Images minus people. Domains are weighted by its square root."""

    def packed(self) -> Entry:
        """With the lower half of each symmetric matrix."""
        rows, columns = torch.tril_indices(*self.total.shape, device=self.total.device)
        halves = {"total": self.total[rows, columns], "within": self.within[rows, columns]}
        return self._asdict() | halves

    def carried(self, change: Tensor, shift: Tensor) -> "Statistics":
        """Those of the descriptors x + x·change + shift."""
        linear = change.float() + torch.eye(len(change), device=change.device)
        return Statistics(
            mean=self.mean.float() @ linear + shift,
            total=linear.T @ self.total.float() @ linear,
            within=linear.T @ self.within.float() @ linear,
            freedom=self.freedom,
        )

    def part(self, values: slice) -> "Statistics":
        """Those of some of the descriptor's values."""
        total, within = self.total[values, values], self.within[values, values]
        return Statistics(self.mean[values], total, within, self.freedom)

    def solved(
        self, shrinkage: float, width: int, emphasis: float, diagonal: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """The mean, and the projection onto what varies most between people and least within."""
        projection = discriminant(self.total, self.within, shrinkage, width, emphasis, diagonal)
        return self.mean.float(), projection


def pooled(entries: Sequence[Entry]) -> Statistics:
    """The weighted average of several domains, in float64. It weighs as much as they all do."""
    weights = torch.cat([entry["freedom"] for entry in entries]).sqrt()

    def average(part: str) -> Tensor:
        total = torch.zeros_like(entries[0][part], dtype=torch.float64)
        for share, entry in zip(weights / weights.sum(), entries, strict=True):
            total += share * entry[part].double()
        return total

    mean = average("mean")
    total = _symmetric(average("total"), len(mean))
    within = _symmetric(average("within"), len(mean))
    return Statistics(mean, total, within, weights.sum(0, keepdim=True).square())


def _symmetric(half: Tensor, size: int) -> Tensor:
    rows, columns = torch.tril_indices(size, size, device=half.device)
    matrix = half.new_empty(size, size)
    matrix[rows, columns] = matrix[columns, rows] = half
    return matrix


class Carrier:
    """Brings the learned domains' statistics to the network as it now is.

    Averaging and carrying are both linear, so all the domains before a drift cross it as one. What
    was found for the domains of the last call is kept, so a new one costs the same however many
    came before it.
    """

    def __init__(self) -> None:
        self._done: list[Tensor | None] = []
        self._known: dict[str, Entry] = {}

    def __call__(self, domains: Mapping[str, Entry]) -> list[Entry]:
        parts = [entry.get(key) for entry in domains.values() for key in ("change", "mean")]
        if list(map(id, parts[: len(self._done)])) != list(map(id, self._done)):
            self._done, self._known = [], {}
        for name, entry in list(domains.items())[len(self._done) // 2 :]:
            if "change" in entry and self._known:
                earlier = pooled(self._in_order()).carried(entry["change"], entry["shift"])
                self._known = {"": earlier.packed()}
            if "mean" in entry:
                self._known[name] = entry
        self._done = parts
        return self._in_order()

    def _in_order(self) -> list[Entry]:
        """By name, so that not even the rounding depends on the order of learning."""
        return [self._known[name] for name in sorted(self._known)]
