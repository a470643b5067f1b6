"""The maps that carry a run's stored vectors from one step's model to a later one's."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins.models.affine import AffineMap, fit_map
from lreid_plugins.models.methods import feature_by_methods, feature_owner
from lreid_plugins.store.arrays import read_arrays, write_arrays
from lreid_plugins.store.checkpoint import read_checkpoint
from lreid_plugins.store.domain_states import DomainStates
from lreid_plugins.store.run import CPU, StoredRun
from lreid_plugins.store.table import FeatureTable

BLOCK = 16_384


class Upgrades:
    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.folder = run.folder
        self._states = DomainStates(run.folder, run.record)
        self._maps: dict[int, nn.Module] = {}

    def between(self, first: int, last: int, metric: nn.Module | None) -> nn.Sequential:
        """From what was stored at step `first` to the features of step `last`, with its metric."""
        if not 1 <= first <= last:
            raise UserError(
                f"Vectors of step {first} cannot be carried to step {last}. Maps lead from step 1 "
                "or later to a later step."
            )
        # Descriptors of a network that is never trained stay as they are.
        moves = metric is None or self.run.record.trains
        maps = [self._into(step) for step in range(first + 1, last + 1) if moves]
        return nn.Sequential(*maps, *([] if metric is None else [deepcopy(metric).cpu()])).eval()

    def check_has_gallery(self, domain: str) -> None:
        if not self.folder.gallery(domain).exists():
            stored = [name for name in self.run.record.seen if self.folder.gallery(name).exists()]
            raise UserError(
                f"No gallery is stored for {domain!r}. There are: {', '.join(stored) or 'none'}."
            )

    def gallery(self, domain: str, step: int, metric: nn.Module | None) -> Tensor:
        """A seen domain's stored gallery, in the features of a step."""
        vectors = FeatureTable.read(self.folder.gallery(domain)).lasting
        return in_blocks(self.between(self.run.record.step_of(domain), step, metric), vectors)

    def fit(self, step: int, old: Tensor, new: Tensor) -> None:
        """From the same images' vectors before and after the step."""
        if old.isfinite().all() and new.isfinite().all():
            fitted = fit_map(old, new, unit=self.run.settings.eval.distance == "cosine")
            arrays = {name: value.numpy() for name, value in fitted.state_dict().items()}
            write_arrays(self.folder.upgrade(step), unit=np.array([fitted.unit]), **arrays)

    def _into(self, step: int) -> nn.Module:
        if step not in self._maps:
            is_fitted = self.folder.upgrade(step).exists()
            self._maps[step] = self._fitted(step) if is_fitted else self._of_the_method(step)
        return self._maps[step]

    def _fitted(self, step: int) -> nn.Module:
        stored = read_arrays(self.folder.upgrade(step))
        weight = torch.from_numpy(stored["weight"])
        shift = torch.from_numpy(stored["shift"])
        return AffineMap(weight, shift, bool(stored["unit"][0]))

    def _of_the_method(self, step: int) -> nn.Module:
        methods = self.run.at(step).methods(self.run.record.own_network)
        owner = feature_owner(methods)
        if owner is None or not owner.has_own_map():
            raise UserError(
                f"{self.folder.path} has no map into step {step}. While that step's training "
                f"images exist, fit it with: lreid-bench upgrade {self.folder.path} --fit"
            )
        state = self._states.put_back(read_checkpoint(self.folder.model(step)))
        feature_by_methods(self.run.blank_model(), methods, state, CPU)
        return owner.upgrade_map()


@torch.no_grad()
def in_blocks(module: nn.Module, vectors: NDArray[Any]) -> Tensor:
    result = torch.empty(0)
    for start in range(0, len(vectors), BLOCK):
        block = module(torch.from_numpy(vectors[start : start + BLOCK].astype(np.float32)))
        result = result if start else torch.empty(len(vectors), block.shape[1])
        result[start : start + BLOCK] = block
    return result
