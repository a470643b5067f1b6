"""Continual representation learning: flexible knowledge distillation."""

from dataclasses import dataclass

from torch import Tensor

from lreid_plugins import StrategyPlugin, TrainStep, option
from lreid_plugins.strategies.sft import SFTTriplet


def flexible_distillation(
    logits: Tensor, teacher_logits: Tensor, neighbours: int, relaxation: float, temperature: float
) -> Tensor:
    """KL over the teacher's top classes, less a margin of `relaxation` times its entropy."""
    nearest, classes = teacher_logits.topk(min(neighbours, teacher_logits.shape[1]))
    log_p = (nearest / temperature).log_softmax(1)
    log_q = (logits.gather(1, classes) / temperature).log_softmax(1)
    divergence, entropy = (log_p.exp() * (log_p - log_q)).sum(1), -(log_p.exp() * log_p).sum(1)
    return (divergence - relaxation * entropy).relu().mean()


@dataclass(eq=False)
class CRL(StrategyPlugin):
    """Distil only the old identities most like each image, and forgive small differences."""

    name = "crl"
    paper = "Zhao et al., Continual Representation Learning for Biometric Identification, WACV 2021"
    loss_names = ("flexible-distillation",)
    teacher_mode = "batch"
    idle_on_first_domain = True

    weight: float = option(1.0, "λ, of the distillation loss", published=False, ge=0)
    neighbours: int = option(200, "K, old identities for each image", published=False, ge=2)
    relaxation: float = option(5e-3, "β, margin per unit of entropy", published=False, ge=0)
    temperature: float = option(2.0, "of both softmaxes", published=False, gt=0)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        if step.teacher is None:
            return {}
        logits = step.output.logits, step.teacher.logits
        loss = flexible_distillation(*logits, self.neighbours, self.relaxation, self.temperature)
        return {"flexible-distillation": self.weight * loss}


@dataclass(eq=False)
class CRLTriplet(CRL):
    """CRL with the triplet loss of sft-t."""

    name = "crl-t"
    loss_names = (*CRL.loss_names, "triplet")  # type: ignore[assignment]
    idle_on_first_domain = False

    triplet_weight: float = option(1.0, "of the triplet loss", published=True, ge=0)
    margin: float = option(0.3, "of its hinge", published=True, ge=0)

    def first_domain_methods(self) -> list[StrategyPlugin]:
        return [SFTTriplet(self.triplet_weight, self.margin)]

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        return SFTTriplet(self.triplet_weight, self.margin).losses(step) | super().losses(step)
