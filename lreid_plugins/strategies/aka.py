"""Adaptive Knowledge Accumulation, as its code was released and as its paper describes it.

A batch's features are the vertices of an instance graph. It is joined to a graph of learned
knowledge vertices, and one graph convolution carries knowledge back to the batch.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins import ReIDModel, ReIDStrategy, StrategyPlugin, TrainStep, option
from lreid_plugins.losses import distillation, hardest_distances, triplet


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    return left.square().sum(1, keepdim=True) + right.square().sum(1) - 2 * left @ right.T


def joint_adjacency(instance: Tensor, cross: Tensor, knowledge: Tensor) -> Tensor:
    return torch.cat([torch.cat([instance, cross], 1), torch.cat([cross.T, knowledge], 1)])


def _limited_normal(*shape: int) -> nn.Parameter:
    """The released start: Box–Muller, limited to ±2, with no scaling by fan-in."""
    radius = torch.empty(shape).uniform_(math.exp(-2), 1).log().mul(-2).sqrt()
    return nn.Parameter(radius * torch.cos(2 * math.pi * torch.rand(shape)))


class ReleasedGraph(nn.Module):
    stability_weight = 5e-4

    def __init__(self, width: int, vertices: int, dropout: float = 0.6) -> None:
        super().__init__()
        self.vertices = nn.Parameter(torch.rand(vertices, width))
        self.edge_weight = _limited_normal(width)
        self.edge_bias = nn.Parameter(torch.tensor(0.1))
        self.weight = _limited_normal(width, width)
        self.bias = nn.Parameter(torch.zeros(width))
        self.dropout = nn.Dropout(dropout)

    def edges(self, vertices: Tensor) -> Tensor:
        scores = vertices @ self.edge_weight  # The difference is signed, so it factors.
        edges = torch.sigmoid(scores[:, None] - scores + self.edge_bias)
        return edges.masked_fill(torch.eye(len(edges), dtype=torch.bool, device=edges.device), 1)

    def forward(self, features: Tensor) -> Tensor:
        batch = features.detach()
        cross = (-squared_distances(batch, self.vertices) / 4).softmax(0)
        adjacency = joint_adjacency(self.edges(batch), cross, self.edges(self.vertices))
        adjacency = adjacency + torch.eye(len(adjacency), device=adjacency.device)
        rows = F.normalize(adjacency[: len(batch)], p=1, dim=1)
        messages = rows @ self.dropout(torch.cat([batch, self.vertices]))
        return features + torch.tanh(messages @ self.weight + self.bias)

    def plasticity(self, enhanced: Tensor, labels: Tensor) -> Tensor:
        positive, negative = hardest_distances(enhanced, labels)
        return F.relu(F.softplus(positive) - F.softplus(negative) + 0.3).mean()

    def stability(self, previous: Tensor) -> Tensor:
        return (F.normalize(self.vertices) - F.normalize(previous)).square().sum(1).mean()


class PaperGraph(nn.Module):
    stability_weight = 10.0

    def __init__(self, width: int, vertices: int) -> None:
        super().__init__()
        self.vertices = nn.Parameter(torch.rand(vertices, width))
        self.instance_edge = nn.Linear(width, 1)
        self.knowledge_edge = nn.Linear(width, 1)
        # Scaled by fan-in: with ReLU and no normalisation, the released start would swamp f.
        self.convolution = nn.Linear(width, width, bias=False)

    @staticmethod
    def edges(scorer: nn.Module, vertices: Tensor) -> Tensor:
        return torch.sigmoid(scorer((vertices[:, None] - vertices).abs())[..., 0])

    def forward(self, features: Tensor) -> Tensor:
        batch = features.detach()
        adjacency = joint_adjacency(
            self.edges(self.instance_edge, batch),
            (-squared_distances(batch, self.vertices) / 2).softmax(1),
            self.edges(self.knowledge_edge, self.vertices),
        )
        messages = adjacency[: len(batch)] @ torch.cat([batch, self.vertices])
        return (features + F.relu(self.convolution(messages))) / 2

    def plasticity(self, enhanced: Tensor, labels: Tensor) -> Tensor:
        return triplet(enhanced, labels, margin=None)

    def stability(self, previous: Tensor) -> Tensor:
        # A step begins at distance 0, where the root's gradient is not finite.
        distances = (self.vertices - previous).square().sum(1).clamp(min=1e-12).sqrt()
        return F.softplus(distances).mean()


@dataclass(eq=False)
class AKA(StrategyPlugin):
    """Accumulate knowledge in a learned graph that guides training. Testing does not use it."""

    name = "aka"
    paper = (
        "Pu et al., Lifelong Person Re-Identification via Adaptive Knowledge Accumulation, "
        "CVPR 2021"
    )
    loss_names = ("plasticity", "stability", "distillation")
    teacher_mode = "batch"

    variant: Literal["released", "paper"] = option(
        "released", "the graph and losses of the released code, or of the paper", published=True
    )
    vertices: int = option(64, "of the knowledge graph", published=True, ge=1, le=4096)
    plasticity: float = option(1.0, "weight of the plasticity loss", published=True, ge=0)
    stability: float | None = option(
        None, "weight of the stability loss; none: 0.0005 released, 10 paper", published=True, ge=0
    )
    distillation: float = option(1.0, "weight of the distillation loss", published=True, ge=0)
    temperature: float = option(2.0, "of the distillation", published=True, gt=0)

    def setup(self, model: ReIDModel) -> None:
        graph = ReleasedGraph if self.variant == "released" else PaperGraph
        self.graph: ReleasedGraph | PaperGraph = graph(model.width, self.vertices)
        self.previous_vertices: Tensor | None = None

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        enhanced = self.graph(step.output.pooled)
        losses = {"plasticity": self.plasticity * self.graph.plasticity(enhanced, step.labels)}
        if self.previous_vertices is not None:
            weight = self.graph.stability_weight if self.stability is None else self.stability
            losses["stability"] = weight * self.graph.stability(self.previous_vertices)
        if step.teacher is not None:
            loss = distillation(step.output.logits, step.teacher.logits, self.temperature)
            losses["distillation"] = self.distillation * loss
        return losses

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self.previous_vertices = self.graph.vertices.detach().clone()
