"""Elastic weight consolidation, with the importances of all earlier domains summed."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lreid_plugins import ReIDModel, ReIDStrategy, StrategyPlugin, TrainStep, option


@dataclass(eq=False)
class EWC(StrategyPlugin):
    """Hold each of the backbone's weights near its last value, by how much it mattered."""

    name = "ewc"
    paper = "Kirkpatrick et al., Overcoming catastrophic forgetting in neural networks, PNAS 2017"
    loss_names = ("consolidation",)
    idle_on_first_domain = True

    weight: float = option(100.0, "λ, of the penalty", published=False, ge=0)
    samples: int = option(200, "images of each domain that give importances", published=False, ge=1)

    def setup(self, model: ReIDModel) -> None:
        self.importances: dict[str, Tensor] = {}

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        domain = self.current_domain
        if domain.previous_model is None or not self.importances:
            return {}
        now, before = (dict(m.named_parameters()) for m in (domain.model, domain.previous_model))
        terms = [
            (importance * (now[name] - before[name]).square()).sum()
            for name, importance in self.importances.items()
        ]
        return {"consolidation": self.weight / 2 * torch.stack(terms).sum()}

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        """The empirical Fisher. Image by image, since a batch's gradients would cancel."""
        domain = self.current_domain
        model, labels = domain.model.eval(), domain.labels
        trained = {n: p for n, p in model.backbone.named_parameters("backbone") if p.requires_grad}
        chosen = torch.randperm(len(labels))[: self.samples if trained else 0]
        for index in chosen[:, None]:
            loss = domain.identity_loss(model(domain.images(index)), labels[index])
            gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
            for name, gradient in zip(trained, gradients, strict=True):
                total = self.importances.setdefault(name, torch.zeros_like(gradient))
                total.addcmul_(gradient, gradient, value=1 / len(chosen))
        model.train()
