"""The graphs against loops written straight from the formulas, one element at a time."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.strategies.aka import PaperGraph, ReleasedGraph
from tests.helpers import tiny_benchmark, tiny_trainer

BATCH, VERTICES, WIDTH = 4, 3, 5
LABELS = torch.tensor([0, 0, 1, 1])
LINE = torch.tensor([[0.0], [3.0], [4.0], [10.0]])  # d⁺ = 3, 3, 6, 6 and d⁻ = 4, 1, 1, 7


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def softplus(x):
    return math.log(1 + math.exp(x))


def randomised(graph):
    torch.manual_seed(1)
    for parameter in graph.parameters():
        parameter.data.normal_(std=0.5)
    values = {name: p.detach().double().numpy() for name, p in graph.named_parameters()}
    return graph.eval(), values, torch.randn(BATCH, WIDTH)


def test_released_graph():
    graph, p, features = randomised(ReleasedGraph(WIDTH, VERTICES))
    nodes = np.concatenate([features.double().numpy(), p["vertices"]])

    def cross(image, vertex):
        weights = [math.exp(-((nodes[i] - nodes[vertex]) ** 2).sum() / 4) for i in range(BATCH)]
        return weights[image] / sum(weights)

    def edge(i, j):
        if i == j:
            return 2
        if (i < BATCH) == (j < BATCH):
            return sigmoid(p["edge_weight"] @ (nodes[i] - nodes[j]) + p["edge_bias"])
        return cross(min(i, j), max(i, j))

    adjacency = np.array([[edge(i, j) for j in range(len(nodes))] for i in range(len(nodes))])
    adjacency /= adjacency.sum(1, keepdims=True)
    expected = nodes[:BATCH] + np.tanh(adjacency @ nodes @ p["weight"] + p["bias"])[:BATCH]
    np.testing.assert_allclose(graph(features).detach(), expected, atol=1e-5)


def test_paper_graph():
    graph, p, features = randomised(PaperGraph(WIDTH, VERTICES))
    nodes = np.concatenate([features.double().numpy(), p["vertices"]])

    def cross(image, vertex):
        weights = [math.exp(-((nodes[image] - v) ** 2).sum() / 2) for v in p["vertices"]]
        return weights[vertex - BATCH] / sum(weights)

    def edge(i, j):
        if (i < BATCH) != (j < BATCH):
            return cross(min(i, j), max(i, j))
        scorer = "instance_edge" if i < BATCH else "knowledge_edge"
        return sigmoid(p[f"{scorer}.weight"][0] @ abs(nodes[i] - nodes[j]) + p[f"{scorer}.bias"][0])

    adjacency = np.array([[edge(i, j) for j in range(len(nodes))] for i in range(len(nodes))])
    convolved = np.maximum(adjacency @ nodes @ p["convolution.weight"].T, 0)
    expected = (nodes[:BATCH] + convolved[:BATCH]) / 2
    np.testing.assert_allclose(graph(features).detach(), expected, atol=1e-5)


@pytest.mark.parametrize(("graph", "slope"), [(ReleasedGraph, 1.0), (PaperGraph, 0.5)])
def test_no_gradient_reaches_the_backbone_through_the_graph(graph, slope):
    features = torch.randn(BATCH, WIDTH, requires_grad=True)
    graph(WIDTH, VERTICES)(features).sum().backward()
    assert (features.grad == slope).all()


def test_plasticity_losses():
    pairs = [(3, 4), (3, 1), (6, 1), (6, 7)]
    released = sum(max(0, softplus(p) - softplus(n) + 0.3) for p, n in pairs) / 4
    paper = sum(softplus(p - n) for p, n in pairs) / 4
    assert ReleasedGraph(1, 1).plasticity(LINE, LABELS).item() == pytest.approx(released)
    assert PaperGraph(1, 1).plasticity(LINE, LABELS).item() == pytest.approx(paper)
    assert ReleasedGraph(1, 1).plasticity(LINE * 100, LABELS).item() == pytest.approx(700.6 / 4)


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("released", 0.0005 * (2 + 0) / 2),  # Unit vectors at a right angle, and parallel.
        ("paper", 10 * (softplus(5) + softplus(1)) / 2),
    ],
)
def test_stability_with_its_default_weight(variant, expected):
    aka = lp.create_strategy("aka", variant=variant, vertices=2)
    aka.setup(SimpleNamespace(width=2))
    aka.graph.vertices.data = torch.tensor([[3.0, 0.0], [0.0, 1.0]])
    aka.previous_vertices = torch.tensor([[0.0, 4.0], [0.0, 2.0]])
    output = SimpleNamespace(pooled=torch.randn(4, 2), logits=2 * torch.tensor([[1.0, 3.0]]).log())
    teacher = SimpleNamespace(logits=torch.zeros(1, 1))
    losses = aka.losses(SimpleNamespace(output=output, labels=LABELS, teacher=teacher))
    assert losses["stability"].item() == pytest.approx(expected)
    assert losses["distillation"].item() == pytest.approx(4 * math.log(4))


def test_papers_stability_has_a_finite_gradient_when_a_step_begins():
    graph = PaperGraph(WIDTH, VERTICES)
    graph.stability(graph.vertices.detach().clone()).backward()
    assert graph.vertices.grad.isfinite().all()


def test_released_start_and_dropout():
    torch.manual_seed(0)
    graph = ReleasedGraph(256, 64)
    assert graph.weight.abs().max() <= 2
    # E[r²]/2 for r² = −2 ln u, u uniform on (e⁻², 1).
    variance = (1 - 3 * math.exp(-2)) / (1 - math.exp(-2))
    assert graph.weight.var().item() == pytest.approx(variance, abs=0.01)
    assert (graph.dropout(torch.ones(20000)) == 0).float().mean() == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize("variant", ["released", "paper"])
def test_the_graph_is_trained_on_every_domain(variant):
    aka = lp.create_strategy("aka", variant=variant)
    trainer = tiny_trainer(aka)
    for experience in tiny_benchmark(2).train_stream:
        before = {name: p.detach().clone() for name, p in aka.graph.named_parameters()}
        trainer.train(experience)
        idle = {name for name, p in aka.graph.named_parameters() if torch.equal(p, before[name])}
        # With one layer, edges among knowledge vertices never reach the batch's rows.
        assert idle <= {"knowledge_edge.weight", "knowledge_edge.bias"}
        assert torch.equal(aka.previous_vertices, aka.graph.vertices)
    logged = {(step, name) for step, _, _, name, _ in trainer.reid.losses.history}
    assert {name for step, name in logged if step == 1} == {"identity", "plasticity", "total"}
    assert {(2, "stability"), (2, "distillation")} < logged
