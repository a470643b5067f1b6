"""What a plan will cost, from a few timed iterations."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from avalanche.core import SupervisedPlugin

from lreid_plugins.data.domain import Domain
from lreid_plugins.data.imperfect import training_images
from lreid_plugins.data.loading.images import ImageCache
from lreid_plugins.data.readers.standard.locate import only
from lreid_plugins.data.record import identities
from lreid_plugins.runs.memory import PeakMemory
from lreid_plugins.runs.plan import Plan
from lreid_plugins.store.checkpoint import size_in_bytes
from lreid_plugins.training.phases import Position
from lreid_plugins.training.plugin import epochs_of, learns_at_once
from lreid_plugins.training.route import ReIDStrategy
from lreid_plugins.training.streams import build_scenario
from lreid_plugins.training.trainer import ReIDTrainer

WARM_UP, TIMED = 1, 3


@dataclass(frozen=True)
class Estimate:
    iterations: int
    step_seconds: list[float]
    scoring_seconds: float
    memory_bytes: int
    """The GPU's if the run uses one, and otherwise the process's."""
    model_bytes: int
    disk_bytes: int

    @property
    def training_seconds(self) -> float:
        return sum(self.step_seconds)


class _Stopwatch(SupervisedPlugin):
    def __init__(self) -> None:
        super().__init__()
        self.laps: list[float] = []
        self.phases: dict[tuple[int, str], list[float]] = defaultdict(list)
        """By step and name: when each iteration ended, scaled by the phase's length."""

    def before_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self._step = strategy.clock.train_exp_counter

    def phase_iteration(self, position: Position) -> None:
        phase = position.phase
        self.phases[self._step, phase.name].append(phase.length * time.perf_counter())

    def in_phases(self, step: int) -> float:
        """The seconds that they add to each of the recipe's iterations."""
        timed = (ends for (its_step, _), ends in self.phases.items() if its_step == step)
        return sum(statistics.median(b - a for a, b in pairwise(ends)) for ends in timed)

    def before_training_iteration(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self._began = time.perf_counter()

    def after_training_iteration(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        strategy.loss.item()  # Waits for a GPU.
        self.laps.append(time.perf_counter() - self._began)


def estimate(plan: Plan, device: torch.device) -> Estimate:
    """Two tiny steps stand for the first one and for the later ones, which have a teacher."""
    settings, train, seen = plan.settings, plan.settings.train, [c.domain for c in plan.data.seen]
    people = set(identities(seen[0].train)[: train.identities_per_batch])
    sample = Domain("first", only(seen[0].train, people), root=seen[0].root, reader=seen[0].reader)
    alike = {"first_epochs": None, "first_steps_per_epoch": None}
    brief = train.model_copy(update=alike | {"epochs": 1, "steps_per_epoch": WARM_UP + TIMED})
    trainer = ReIDTrainer(
        model=plan.model(),
        plugins=[method.fresh() for method in plan.methods],
        settings=settings.model_copy(update={"train": brief}),
        device=device,
    )
    stopwatch, memory = _Stopwatch(), PeakMemory(0)
    trainer.plugins += [stopwatch, memory]
    trainer.reid.phases.watchers.append(stopwatch)
    trainer.train(
        build_scenario([sample, replace(sample, name="later")], [], settings.data).train_stream
    )
    first = statistics.median(stopwatch.laps[WARM_UP:][:TIMED] or [0.0]) + stopwatch.in_phases(0)
    later = statistics.median(stopwatch.laps[-TIMED:] or [0.0]) + stopwatch.in_phases(1)

    images = torch.zeros(settings.eval.batch_size, 3, *settings.data.image_size, device=device)
    embedder = trainer.reid.embedder().eval()
    images = images.contiguous(memory_format=torch.channels_last)
    for _ in range(WARM_UP + 1):
        began = time.perf_counter()
        width = trainer.reid.compute.embed(embedder, images).cpu().shape[1]
    per_image = (time.perf_counter() - began) / len(images)

    labelled = [len(training_images(domain, settings.data).labelled) for domain in seen]
    iterations = [
        epochs_of(plan.methods, train, index, images) * train.epoch_length(images, index)
        for index, images in enumerate(labelled)
    ]
    tested = sum(
        len(d.test) + len(d.validation.test if d.validation else ()) for d in plan.data.domains
    )
    scorings = 2 if learns_at_once(plan.methods) else len(seen) + 1
    capacity = ImageCache(settings.data.image_size, settings.data.cache_mb).capacity
    cached = min(capacity, tested) + min(capacity, max(len(domain.train) for domain in seen))
    steps = [count * (later if index else first) for index, count in enumerate(iterations)]
    people_in_all = sum(len(identities(domain.train)) for domain in seen)
    model = (
        size_in_bytes(trainer.model.backbone.state_dict()) + 4 * trainer.model.width * people_in_all
    )
    kept = size_in_bytes([method.state_dict() for method in trainer.reid.methods])
    features = 2 * width * (sum(len(d.gallery) for d in seen) + 800 * len(plan.data.domains))
    listed = 70 * (tested + sum(len(domain.train) for domain in seen))
    return Estimate(
        sum(iterations),
        [sum(iterations) * first] if learns_at_once(plan.methods) else steps,
        scorings * tested * per_image,
        memory.bytes + (cached * images[0].numel() if device.type == "cpu" else 0),
        model,
        # A model for each scoring, and one to go on from. The trial's methods kept two domains.
        (scorings + 1) * model + len(seen) * kept // 2 + kept + features + listed,
    )
