import math
from copy import deepcopy

import numpy as np
import pytest
import torch

from lreid_plugins.reporting.captions import CORRECTED
from lreid_plugins.strategies import STRATEGIES, dkp
from lreid_plugins.strategies.bi_c2r.transfer import Block
from lreid_plugins.strategies.dask.restyling import Restyling
from lreid_plugins.strategies.dkp.network import draw
from tests.strategies.helpers import (
    aff,
    assert_mixed,
    cross_entropy,
    dot,
    gaps,
    kd,
    kl,
    mean,
    recording,
    softmax,
    softplus,
    unit,
    weights,
    witnessed,
)


def test_dkp_plus_by_hand(monkeypatch):
    drawn, checked = [], []
    monkeypatch.setattr(dkp, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])

    def spy(method, step, _):
        losses = type(method).__base__.losses(method, recording(step, passes := []))
        ((images, _, restyled),) = passes
        samples, points, more = (part.tolist() for part in drawn[-3:])
        plain, styled, labels = (
            step.output.pooled.tolist(),
            restyled.pooled.tolist(),
            step.labels.tolist(),
        )
        heads, views = (
            deepcopy(method.current_domain.model.heads),
            ((plain, samples), (styled, more)),
        )
        taught = method.current_domain.previous_model.outputs(images).pooled.tolist()
        likeness = [softmax([dot(unit(m), unit(p)) for p in points], 0.1) for m in plain]

        def soft(anchors, means):
            return mean(map(softplus, gaps(anchors, labels * (len(anchors) // 8), means, labels)))

        logits = [heads(torch.tensor(means + own))[1].tolist() for means, own in views]
        expected = {
            "identity": sum(cross_entropy(own, labels * 7) for own in logits),
            "triplet": 1.5 * sum(soft(own, means) for means, own in views),
            "prototype": 1.5 * kl(aff(likeness), aff(plain)),
            "cross-triplet": 0.75 * soft(samples + more + plain, styled),
            "relation": 0.75 * kl(aff(styled), aff(taught)),
        }
        checked.append(({k: v.item() for k, v in losses.items()}, expected))

    trainer, _, seen = witnessed("dkp-plus", spy=spy, style_iterations=2)
    assert checked[0][0] == pytest.approx(checked[0][1], rel=2e-3, abs=1e-6)
    assert_mixed(weights(trainer.model), weights(seen.trained[1]), weights(seen.began[1]), 0.5)


@torch.no_grad()
def test_a_transfer_block_by_hand():
    block, x = Block(8).eval().double(), torch.randn(3, 8).double()
    block.prototypes.normal_()

    def chosen(layers):
        rows = x.numpy()
        for layer in list(layers)[:3]:
            rows = rows @ layer.weight.numpy().T + layer.bias.numpy()
        return np.array([softmax(row) for row in rows])

    def path(layers):
        rows = x.numpy()
        for linear in list(layers)[::3]:
            rows = rows @ linear.weight.numpy().T / math.sqrt(1 + 2e-5)
            rows = np.where(rows > 0, rows, 0.25 * rows)
        return rows

    gate, prototype = chosen(block.gate), chosen(block.choice) @ block.prototypes.numpy()
    expected = x.numpy() + gate[:, :1] * sum(map(path, block.paths)) + gate[:, 1:] * prototype
    np.testing.assert_allclose(block(x), expected)


def test_bi_c2r_by_hand():
    checked = []

    def spy(method, step, losses):
        domain, labels, raw = (
            method.current_domain,
            step.labels.tolist(),
            (step.teacher, step.output),
        )
        o, u = (np.array([unit(row) for row in side.pooled.tolist()]) for side in raw)
        p, q = (
            deepcopy(network)(torch.tensor(rows).float()).detach().double().numpy()
            for network, rows in ((method.onward, o), (method.back, u))
        )

        def strangers(rows):
            pairs = list(zip(rows, labels, strict=True))
            return [softmax([dot(a, b) for b, y in pairs if y != own]) for a, own in pairs]

        def logit(heads, moved, side):
            g = side.pooled.detach().numpy()
            scaled = moved * g.std(1, keepdims=True) + g.mean(1, keepdims=True)
            return kd(
                deepcopy(heads)(torch.tensor(scaled).float())[1].tolist(), side.logits.tolist()
            )

        def cosine(left, right):
            return mean(dot(unit(a), unit(b)) for a, b in zip(left, right, strict=True))

        logits = logit(domain.previous_model.heads, p, raw[0]) + logit(
            domain.model.heads, q, raw[1]
        )
        expected = {
            "alignment": 100 * (((p - u) ** 2).mean() + ((q - o) ** 2).mean()),
            "strangers": kl(strangers(o), strangers(p)) + kl(strangers(u), strangers(q)),
            "logit": 0.007 * logits,
            "direction": 0.0005 * (2 - cosine(u - o, p - o) - cosine(o - u, o - q)),
        }
        checked.append(({name: losses[name] for name in expected}, expected, set(losses)))

    trainer, method, seen = witnessed("bi-c2r", spy=spy, fusion_temperature=1.0)
    assert checked[0][0] == pytest.approx(checked[0][1], rel=2e-3)
    assert checked[0][2] >= {"triplet", "relation"} and 0 < method.share < 1
    assert_mixed(
        weights(trainer.model), weights(seen.trained[1]), weights(seen.began[1]), method.share
    )
    stored = torch.tensor([unit(row) for row in torch.rand(2, 128).tolist()])
    expected = method.share * method.onward.eval()(stored) + (1 - method.share) * stored
    torch.testing.assert_close(method.upgrade_map()(3 * stored), expected, atol=1e-4, rtol=0)


def test_the_corrections_and_the_revisions_that_tables_know(monkeypatch):
    biases = [m.bias for m in Block(8).modules() if isinstance(m, torch.nn.Linear)]
    assert [bias.abs().sum().item() for bias in biases if bias is not None] == [0] * 6
    sizes = []
    monkeypatch.setattr(Restyling, "_learn_style", lambda self, size, device: sizes.append(size))
    witnessed("dkp-plus", 1)
    assert sizes == [128]
    assert {
        method.name: method.revision for method in STRATEGIES if method.revision > 1
    } == CORRECTED
