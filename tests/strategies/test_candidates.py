"""The manual reports on `pairs`, so it is held to its formula like a built-in part."""

import math
import runpy
from types import SimpleNamespace

import pytest
import torch

from tests.helpers import REPOSITORY
from tests.strategies.helpers import dot, mean, softmax, unit


def test_pairs_is_the_supervised_contrastive_loss():
    pairs = runpy.run_path(str(REPOSITORY / "benchmarks/candidates.py"))["Pairs"]
    features = torch.randn(6, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    labels = [0, 1, 0, 1, 0, 1]
    rows = [unit(row) for row in features.tolist()]

    def of_anchor(i):
        others = [j for j in range(6) if j != i]
        chances = softmax([dot(rows[i], rows[j]) for j in others], 0.5)
        return mean(
            -math.log(p) for j, p in zip(others, chances, strict=True) if labels[j] == labels[i]
        )

    step = SimpleNamespace(output=SimpleNamespace(pooled=features), labels=torch.tensor(labels))
    loss = pairs(weight=2, temperature=0.5).losses(step)["pairs"]
    assert loss.item() == pytest.approx(2 * mean(map(of_anchor, range(6))), rel=1e-5)
    loss.backward()
    assert features.grad.isfinite().all()
