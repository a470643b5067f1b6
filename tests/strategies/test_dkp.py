import math
from copy import deepcopy

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.strategies import dkp
from lreid_plugins.strategies.dkp.network import Spread, draw
from tests.helpers import tiny_trainer
from tests.strategies.helpers import (
    aff,
    assert_mixed,
    cross_entropy,
    dot,
    gaps,
    kl,
    mean,
    softmax,
    softplus,
    unit,
    weights,
    witnessed,
)


def test_the_mean_and_the_spread_by_hand():
    feature_map = torch.tensor([1.0, 2.0]).view(1, 1, 2, 1)
    average, spread = lp.ProjectedPool(1, 2), Spread(1, 2, kernel=1)
    for layer in (average, spread.linear):
        layer.load_state_dict({"weight": torch.tensor([[3.0], [-4.0]]), "bias": torch.zeros(2)})
    spread.convolution.weight.data.fill_(2)
    gem = 4.5 ** (1 / 3)
    assert average(feature_map)[0].tolist() == pytest.approx(unit([3 * gem, -4 * gem], 1e-4))
    pooled = 2 * gem + 1e-4
    first = unit([3 * pooled, -4 * pooled], 1e-4)[0]
    assert spread(feature_map)[0].tolist() == pytest.approx([first + 1e-4, 1e-4])


def test_samples_are_unit_draws_with_gradients_to_both_branches():
    means, spreads = torch.rand(2, 3, 4, requires_grad=True)
    torch.manual_seed(0)
    noise = torch.randn(2, 3, 4)
    torch.manual_seed(0)
    samples = draw(means, spreads, 2)
    expected = unit((means[1] + spreads[1] * noise[1, 1]).tolist(), 1e-4)
    assert samples[4].tolist() == pytest.approx(expected, abs=1e-6)
    assert all(g.abs().min() > 0 for g in torch.autograd.grad(samples.sum(), (means, spreads)))


def test_prototypes_by_hand():
    means, spreads = torch.tensor([[1.0], [9.0], [3.0]]), torch.tensor([[1.0], [2.0], [3.0]])
    centres, deviations = dkp.prototypes(means, spreads, torch.tensor([5, 7, 5]))
    assert centres.tolist() == [[2], [9]]
    assert deviations[:, 0].tolist() == pytest.approx([math.sqrt(5 + 5 - 4), 2])


def test_its_losses_fusion_and_prototypes_in_training(monkeypatch):
    drawn, spreads, checked = [], [], []
    monkeypatch.setattr(dkp, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    fuse = dkp.fuse
    monkeypatch.setattr(
        dkp, "fuse", lambda new, *rest: spreads.append((weights(new), rest[0])) or fuse(new, *rest)
    )

    def spy(method, step, losses):
        samples, points = drawn[-2:]
        means, labels = step.output.pooled.tolist(), step.labels.tolist()
        assert (len(samples), len(points)) == (6 * 8, 6)
        heads = deepcopy(method.current_domain.model.heads)
        logits = heads(torch.cat([step.output.pooled, samples]))[1].tolist()
        likeness = [softmax([dot(unit(m), unit(p)) for p in points.tolist()], 0.1) for m in means]
        expected = {
            "identity": cross_entropy(logits, labels * 7),
            "triplet": 1.5 * mean(map(softplus, gaps(samples.tolist(), labels * 6, means, labels))),
            "prototype": 0.1 * kl(aff(likeness), aff(means)),
        }
        checked.append((losses, pytest.approx(expected, rel=1e-3, abs=1e-6)))

    trainer, method, seen = witnessed("dkp", spy=spy)
    assert checked[0][0] == checked[0][1]
    assert_mixed(weights(trainer.model), weights(seen.trained[1]), weights(seen.began[1]), 0.5)
    assert_mixed(weights(method.spread), *spreads[1], 0.5)
    images, labels = seen.data[1]
    output = trainer.model.eval().outputs(images)
    fused = dkp.prototypes(output.pooled, method.spread(output.feature_map), labels)
    torch.testing.assert_close(method.prototypes, fused)


@pytest.mark.parametrize(("size", "kernel"), [("256x128", 8), ("128x64", 4), ("64x32", 2)])
def test_a_resnet_is_cut_after_stage_3_and_the_kernel_fits(size, kernel):
    model, method = lp.create_model("resnet18", weights="none"), lp.create_strategy("dkp")
    tiny_trainer(method, model=model, settings={"data.image_size": size})
    output = model.eval().outputs(torch.zeros(1, 3, *model.image_size))
    assert (output.feature_map.shape[1], output.pooled.shape[1]) == (256, 512)
    assert method.spread.convolution.weight.shape == (256, 256, kernel, kernel)
    with pytest.raises(lp.UserError, match=rf"dkp\.kernel={kernel},"):
        lp.create_strategy("dkp", kernel=99).setup(model)
