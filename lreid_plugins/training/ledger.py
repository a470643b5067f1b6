"""Named losses: checked, ramped, summed and logged in one place."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from lreid_plugins._utils import TrainingError, UserError
from lreid_plugins.training.schedule import ramp_weight

TOTAL = "total"
LOG_EVERY = 10


class LossLedger:
    def __init__(self, ramps: Mapping[str, tuple[float, float]]) -> None:
        self.ramps = ramps
        self.history: list[tuple[int, int, int, str, float]] = []
        """Step, epoch, iteration, loss and its mean over LOG_EVERY iterations, before any ramp."""
        self.epoch_means: dict[str, float] = {}
        self._owners: dict[str, str] = {}
        self._current: dict[str, Tensor] = {}
        self._pending: list[tuple[int, Mapping[str, Tensor | float]]] = []
        self._noted: dict[str, Tensor | float] = {}
        self._statistics: set[str] = set()
        self._prefix = ""

    def begin_epoch(self, prefix: str = "") -> None:
        """The `prefix` sets a phase's losses apart in the log."""
        self._owners = {}
        self._current = {}
        self._noted = {}
        self._pending = []
        self._statistics = set()
        self._prefix = prefix

    def note(self, owner: str, name: str, value: Tensor | float) -> None:
        """A statistic is logged beside the losses. It may be NaN, which is left out."""
        if isinstance(value, Tensor) and value.numel() != 1:
            raise UserError(f"The statistic {name!r} of {owner} is no single number. Reduce it.")
        self._noted[name] = value.detach().reshape(()) if isinstance(value, Tensor) else value
        self._statistics.add(name)

    def total(self, owners: Iterable[tuple[str, Any]], progress: float) -> Tensor | float:
        """The sum of each owner's losses, `progress` of the way through the domain."""
        total: Tensor | float = 0.0
        for owner, losses in owners:
            if not isinstance(losses, Mapping):
                raise UserError(
                    f"{owner}.losses() returned a {type(losses).__name__}. "
                    'Return a dict, such as {"my-loss": value}, or {} for none.'
                )
            for name, value in losses.items():
                self._check(owner, name, value)
                self._owners[name] = owner
                self._current[name] = value.detach().reshape(())
                total = total + ramp_weight(self.ramps.get(name), progress) * value.reshape(())
        return total

    def _check(self, owner: str, name: Any, value: Any) -> None:
        what = f"The loss {name!r} of {owner}"
        if not isinstance(name, str) or name == TOTAL:
            raise UserError(f"{what} needs another name: any text but {TOTAL!r}.")
        if name in self._owners:
            raise UserError(
                f"{self._owners[name]} and {owner} do not stack: both return the loss {name!r}. "
                'Rename one or, for "identity", declare replaces = ("identity-loss",).'
            )
        if not isinstance(value, Tensor):
            raise UserError(
                f"{what} is a {type(value).__name__}. Return a tensor, without .item()."
            )
        if value.numel() != 1:
            raise UserError(f"{what} has the shape {tuple(value.shape)}. Reduce it with .mean().")
        if not value.requires_grad:
            raise UserError(
                f"{what} has no gradient. Compute it from step.output or the method's own "
                "modules, without .detach(); leave it out where it does not apply. To log a "
                "statistic, call step.log(name, value)."
            )

    def end_iteration(self, total: Tensor, iteration: int, domain: str) -> None:
        losses = self._current | {TOTAL: total.detach().reshape(())}
        clashes = sorted(losses.keys() & self._statistics)
        if clashes:
            raise UserError(f"{clashes[0]!r} names a loss and a statistic. Rename the statistic.")
        values = losses | self._noted
        self._owners = {}
        self._current = {}
        self._noted = {}
        # On a GPU, looking would make every iteration wait. There the epoch's end checks.
        on_cpu = total.device.type == "cpu"
        self._pending.append(
            (iteration, self._finite(values, iteration, domain) if on_cpu else values)
        )

    def end_epoch(self, step: int, epoch: int, domain: str) -> None:
        windows: dict[tuple[int, str], list[float]] = defaultdict(list)
        whole: dict[str, list[float]] = defaultdict(list)
        for place, (iteration, losses) in enumerate(self._pending):
            last = min((place // LOG_EVERY + 1) * LOG_EVERY, len(self._pending)) - 1
            for name, value in self._finite(losses, iteration, domain).items():
                if not (self._prefix and name == TOTAL):
                    windows[self._pending[last][0] + 1, self._prefix + name].append(value)
                    whole[self._prefix + name].append(value)
        self.history += [
            (step, epoch, end, name, sum(values) / len(values))
            for (end, name), values in windows.items()
        ]
        self.epoch_means = {name: sum(values) / len(values) for name, values in whole.items()}
        self._pending = []

    def _finite(
        self, logged: Mapping[str, Tensor | float], iteration: int, domain: str
    ) -> dict[str, float]:
        values = {name: float(value) for name, value in logged.items()}
        for name, value in values.items():
            if not (math.isfinite(value) or name in self._statistics):
                raise TrainingError(
                    f"The loss {self._prefix + name!r} is {value} at iteration {iteration + 1} on "
                    f"{domain}. Training stopped; lower train.lr or that loss's weight."
                )
        return {name: value for name, value in values.items() if math.isfinite(value)}
