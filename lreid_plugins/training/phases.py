"""Carrying out the methods' phases."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from avalanche.evaluation.metric_results import MetricValue
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins._utils.transfer import upload
from lreid_plugins.models.network import evaluating
from lreid_plugins.training.context import Context
from lreid_plugins.training.current_domain import CurrentDomain
from lreid_plugins.training.ownership import held_modules
from lreid_plugins.training.phase import Phase, PhaseStep
from lreid_plugins.training.plugin import StrategyPlugin


class Position(NamedTuple):
    """In a phase, after an iteration."""

    phase: Phase
    iteration: int
    epoch_length: int
    epochs: int


class PhaseWatcher(Protocol):
    def phase_iteration(self, position: Position) -> None: ...


class Phases:
    """Those of the domain under way."""

    def __init__(self, context: Context, methods: Sequence[StrategyPlugin]) -> None:
        self.context, self.methods = context, methods
        self.watchers: list[PhaseWatcher] = []
        self.clear()

    def clear(self) -> None:
        self._phases: list[tuple[str, Phase]] = []
        self._domain: CurrentDomain | None = None
        self.load_state_dict({"epochs": {}, "optimizer": None})

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.finished, "optimizer": self._optimizer_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.finished: dict[str, int] = dict(state["epochs"])
        """Epochs, by the phase's name."""
        self._optimizer_state = state["optimizer"]

    @property
    def is_past_the_domain(self) -> bool:
        return any(phase.after and phase.name in self.finished for _, phase in self._phases)

    def collect(self, domain: CurrentDomain) -> None:
        """Ask the methods, once their state is as the next epoch needs it."""
        self._modules()  # Their new parameters reach the device before an optimiser has state.
        self._phases = []
        self._domain = domain
        for method in self.methods:
            with self.context.keyed(method.name, "phases"):
                self._phases += [(method.name, phase) for phase in method.training_phases()]
        names = [phase.name for _, phase in self._phases]
        if len(set(names)) < len(names):
            raise UserError(f"Two of the phases {', '.join(names)} have one name. Rename one.")
        saved = {p for module in self._modules() for p in module.parameters()}
        for owner, phase in self._phases:
            if any(p not in saved for p in _trained(phase)):
                raise UserError(
                    f"The phase {phase.name!r} trains parameters that would not be saved. Keep "
                    f"them, or their module, in an attribute of {owner}."
                )

    def _modules(self) -> list[nn.Module]:
        device = self.context.strategy.device
        return list(held_modules(self.context.model, self.methods, device).values())

    def epochs(self, after: bool) -> Iterator[None]:
        """Train what is left of the phases on one side. It yields after each epoch."""
        if not after and self.context.strategy.clock.train_exp_epochs:
            return
        for owner, phase in self._phases:
            if phase.after == after:
                yield from self._train(owner, phase)

    def _train(self, owner: str, phase: Phase) -> Iterator[None]:
        context, optimizer = self.context, phase.optimizer
        of_domain = context.strategy.train_epochs or context.settings.train.epochs
        epochs = max(1, round(phase.length * of_domain))
        first = self.finished.get(phase.name, 0)
        rates = [g["lr"] for g in optimizer.param_groups]
        if 0 < first < epochs:
            optimizer.load_state_dict(self._optimizer_state)
        for epoch in range(first, epochs):
            with evaluating(context.model):
                self._epoch(owner, phase, rates, epoch, epochs)
            self.finished[phase.name] = epoch + 1
            self._optimizer_state = optimizer.state_dict()
            if epoch + 1 == epochs:
                self._optimizer_state = None
                with context.keyed(owner, phase.name, "finish"):
                    phase.finish()
            yield

    def _epoch(self, owner: str, phase: Phase, rates: list[float], epoch: int, epochs: int) -> None:
        context, ledger, domain = self.context, self.context.losses, self._domain
        assert domain is not None
        labels, length = domain.labels, context.epoch_length
        size = phase.batch_size or context.settings.train.batch_size
        ledger.begin_epoch(f"{phase.name}/")
        for iteration in range(epoch * length, (epoch + 1) * length):
            progress = iteration / (epochs * length)
            for group, rate in zip(phase.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * phase.rate(progress)
            with context.keyed(owner, phase.name, str(iteration)):
                indices = upload(torch.randperm(len(labels))[:size], labels.device)
                log = partial(ledger.note, owner)
                losses = phase.losses(
                    PhaseStep(indices, labels[indices], context.compute.training, log)
                )
            loss = ledger.total([(owner, losses)], progress)
            if not isinstance(loss, Tensor):
                raise UserError(f"The phase {phase.name!r} of {owner} returned no loss.")
            phase.optimizer.zero_grad()
            trained = _trained(phase)
            loss.backward(inputs=trained)
            context.compute.ranks.average(p.grad for p in trained if p.grad is not None)
            phase.optimizer.step()
            ledger.end_iteration(loss, iteration, domain.name)
            if iteration + 1 == (epoch + 1) * length:
                self._end_epoch(epoch)
            for watcher in self.watchers:
                watcher.phase_iteration(Position(phase, iteration + 1, length, epochs))
        phase.optimizer.zero_grad()

    def _end_epoch(self, epoch: int) -> None:
        strategy, ledger = self.context.strategy, self.context.losses
        ledger.end_epoch(strategy.clock.train_exp_counter + 1, epoch + 1, strategy.experience.name)
        for name, mean in ledger.epoch_means.items():
            position = strategy.clock.train_iterations
            strategy.evaluator.publish_metric_value(
                MetricValue(None, f"Loss_Epoch/train_phase/{name}", mean, position)
            )


def _trained(phase: Phase) -> list[Tensor]:
    return [p for group in phase.optimizer.param_groups for p in group["params"] if p.requires_grad]
