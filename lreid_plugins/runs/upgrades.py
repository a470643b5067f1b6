"""The maps that carry a run's stored vectors from one step's model to a later one's."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from avalanche.core import SupervisedPlugin
from numpy.typing import NDArray
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins.evaluation.scoring import Retrieval
from lreid_plugins.models.parts import TwoParts
from lreid_plugins.models.upgrade_map import UpgradeMap, fit_map, sample
from lreid_plugins.runs.stored import StoredRun
from lreid_plugins.store.features import read_arrays, write_arrays
from lreid_plugins.training.plugin import StrategyPlugin, feature_owner

BLOCK = 16_384
CPU = torch.device("cpu")


def supplier(methods: Any) -> StrategyPlugin | None:
    """The method that gives the test feature, if it has a map of its own."""
    owner = feature_owner(methods)
    return owner if owner and type(owner).upgrade_map is not StrategyPlugin.upgrade_map else None


def lasting(module: nn.Module) -> nn.Module:
    """The part of a test feature whose output is stored."""
    return module[0] if isinstance(module, TwoParts) else module


class Upgrades:
    def __init__(self, run: StoredRun) -> None:
        self.run, self.is_own = run, bool(supplier(run.methods(run.record.own_network)))
        self._maps: dict[int, nn.Module] = {}

    def between(self, first: int, last: int, module: nn.Module) -> nn.Module:
        """From what was stored at step `first` to the features of `module`, the step `last`'s."""
        if not 1 <= first <= last:
            raise UserError(
                f"Vectors of step {first} cannot be carried to step {last}. Maps lead from step 1 "
                "or later to a later step."
            )
        maps = [self._into(step) for step in range(first + 1, last + 1)]
        metric = [deepcopy(module[1]).cpu()] if isinstance(module, TwoParts) else []
        return nn.Sequential(*maps, *metric).eval()

    def gallery(self, domain: str, step: int, module: nn.Module) -> Tensor:
        """A seen domain's stored gallery, in the features of a step."""
        stored = read_arrays(self.run.folder.gallery(domain))
        vectors = stored.get("descriptors", stored["features"])
        return in_blocks(self.between(self.run.record.step_of(domain), step, module), vectors)

    def scored(self, domain: str, step: int, module: nn.Module, fresh: Retrieval) -> Retrieval:
        """The same queries against the stored gallery."""
        gallery = self.gallery(domain, step, module).numpy()
        return replace(fresh, features=np.concatenate([fresh.features[: fresh.queries], gallery]))

    def write(self, step: int, old: Tensor, new: Tensor) -> None:
        if old.isfinite().all() and new.isfinite().all():
            fitted = fit_map(old, new, self.run.settings.eval.distance == "cosine")
            arrays = {name: value.numpy() for name, value in fitted.state_dict().items()}
            write_arrays(self.run.folder.upgrade(step), unit=np.array([fitted.unit]), **arrays)

    def _into(self, step: int) -> nn.Module:
        if step not in self._maps:
            self._maps[step] = self._load(step)
        return self._maps[step]

    def _load(self, step: int) -> nn.Module:
        run = self.run
        if self.is_own and not run.record.trains:
            return nn.Identity()
        if self.is_own:
            method = supplier(run.trainer_at(step, CPU, whole=True).reid.methods)
            assert method is not None
            return method.upgrade_map()
        if not run.folder.upgrade(step).exists():
            raise UserError(
                f"{run.folder.path} has no map into step {step}. While that step's training images "
                f"exist, fit it with: lreid-bench upgrade {run.folder.path} --fit"
            )
        stored = read_arrays(run.folder.upgrade(step))
        weight, shift = (torch.from_numpy(stored[name]) for name in ("weight", "shift"))
        return UpgradeMap(weight, shift, bool(stored["unit"][0]))


@torch.no_grad()
def in_blocks(module: nn.Module, vectors: NDArray[Any]) -> Tensor:
    result = torch.empty(0)
    for start in range(0, len(vectors), BLOCK):
        block = module(torch.from_numpy(vectors[start : start + BLOCK].astype(np.float32)))
        result = result if start else torch.empty(len(vectors), block.shape[1])
        result[start : start + BLOCK] = block
    return result


class MapFitter(SupervisedPlugin):
    """After the methods' own work on a domain, while its images may still be read."""

    def __init__(self, upgrades: Upgrades, writes: bool) -> None:
        super().__init__()
        self.upgrades, self.writes = upgrades, writes

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        run, domain = self.upgrades.run, strategy.reid.current_domain
        if self.upgrades.is_own or not domain.index:
            return
        try:
            before = run.trainer_at(domain.index, strategy.device).reid.embedder()
        except UserError:  # That model is lost. Using the map will say so.
            return
        chosen = sample(len(domain.labels))
        old, new = (domain.features(lasting(m), chosen) for m in (before, strategy.reid.embedder()))
        if self.writes:
            self.upgrades.write(domain.index + 1, old, new)
