"""Learning rates and loss ramps, as functions of the position in training. They hold no state."""

import math

from lreid_plugins.config.settings import GroupSettings, TrainSettings

PEAK_AT = 0.1
COSINE_FLOOR = 0.002


def ramp_weight(ramp: tuple[float, float] | None, progress: float) -> float:
    if ramp is None or progress >= ramp[1]:
        return 1.0
    return max(0.0, progress - ramp[0]) / (ramp[1] - ramp[0]) if progress > ramp[0] else 0.0


def one_cycle(iteration: int, iterations: int) -> tuple[float, float]:
    """The share of the peak rate, and the momentum, as torch's OneCycleLR has them."""

    def between(start: float, end: float, share: float) -> float:
        return end + (start - end) * (1 + math.cos(math.pi * share)) / 2

    peak = PEAK_AT * iterations - 1
    if iteration < peak:
        return between(1 / 25, 1, iteration / peak), between(0.95, 0.85, iteration / peak)
    share = (iteration - peak) / (iterations - 1 - peak)
    return between(1, 1 / 25e4, share), between(0.85, 0.95, share)


def cosine(progress: float, warmup: float, warmup_from: float) -> float:
    """The share of the rate. `progress` and `warmup` are fractions of the domain's iterations."""
    if progress < warmup:
        return warmup_from + (1 - warmup_from) * progress / warmup
    fallen = (1 - math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2
    return 1 - (1 - COSINE_FLOOR) * fallen


def rate_and_momentum(
    settings: TrainSettings, group: str, domain: int, epoch: int, iteration: int, iterations: int
) -> tuple[float, float]:
    """For a parameter group. The domain, its epoch and its iteration count from 0."""
    of_group = settings.groups.get(group, GroupSettings())
    rate = of_group.lr or settings.lr
    if settings.schedule == "one-cycle":
        share, momentum = one_cycle(iteration, iterations)
        return rate * share, momentum
    if settings.schedule == "cosine":
        warmup = settings.warmup_epochs / settings.epochs_at(domain)
        return rate * cosine(iteration / iterations, warmup, settings.warmup_from), 0.9
    if not settings.restart:
        epoch += sum(settings.epochs_at(earlier) for earlier in range(domain))
    if epoch < settings.warmup_epochs:
        rate *= settings.warmup_from + (1 - settings.warmup_from) * epoch / settings.warmup_epochs
    milestones = settings.milestones if of_group.milestones is None else of_group.milestones
    return rate * (of_group.gamma or settings.gamma) ** sum(epoch >= m for m in milestones), 0.9
