"""Progress on standard error: bars on a terminal, and a line for each epoch in a log."""

import logging
import time
from datetime import timedelta
from typing import Any

from avalanche.core import SupervisedPlugin
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from lreid_plugins.training.phases import Position
from lreid_plugins.training.route import ReIDStrategy

log = logging.getLogger(__name__)


class ProgressDisplay(SupervisedPlugin):
    def __init__(self, title: str, bars: bool) -> None:
        super().__init__()
        console = Console(stderr=True)
        self.title = title
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (bars and console.is_terminal),
        )
        self._whole = self.bars.add_task(title, visible=False)
        self._part = self.bars.add_task("", visible=False)
        self._left = self._done = 0
        self._epoch_began = self._seconds_in_epochs = 0.0

    def expect(self, iterations_left: int) -> None:
        self._left = iterations_left
        self.bars.reset(self._whole, total=iterations_left, visible=True)

    def before_training_epoch(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self._epoch_began = time.monotonic()
        self.bars.update(
            self._part,
            description=f"training on {strategy.experience.name}",
            total=strategy.reid.context.iterations,
            completed=strategy.clock.train_exp_iterations,
            visible=True,
        )

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self._strategy = strategy
        self.bars.reset(self._part)

    def after_training_iteration(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self._done, self._left = self._done + 1, max(0, self._left - 1)
        self.bars.advance(self._whole)
        self.bars.advance(self._part)

    def after_training_epoch(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        # A phase or a scoring comes once a step, and must not count as if every epoch had one.
        self._seconds_in_epochs += time.monotonic() - self._epoch_began
        if self.bars.disable and self._done:
            left = self._seconds_in_epochs * self._left / self._done
            log.info(
                "%s: %s, epoch %d/%d, %s; %s of epochs left",
                self.title,
                strategy.experience.name,
                strategy.clock.train_exp_epochs,
                strategy.train_epochs,
                self._losses(),
                timedelta(seconds=round(left)),
            )

    def phase_iteration(self, position: Position) -> None:
        name, length = position.phase.name, position.epoch_length
        description = f"{name} on {self._strategy.experience.name}"
        self.bars.update(
            self._part,
            description=description,
            total=position.epochs * length,
            completed=position.iteration,
            visible=True,
        )
        if self.bars.disable and position.iteration % length == 0:
            epochs = position.iteration // length, position.epochs
            log.info("%s: %s, epoch %d/%d, %s", self.title, description, *epochs, self._losses())

    def _losses(self) -> str:
        return ", ".join(f"{k} {v:.3g}" for k, v in self._strategy.reid.losses.epoch_means.items())

    def before_eval_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        description = f"scoring {strategy.experience.name}"
        self.bars.reset(
            self._part, description=description, total=len(strategy.dataloader), visible=True
        )

    def after_eval_iteration(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self.bars.advance(self._part)
