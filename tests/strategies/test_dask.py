import itertools
import statistics

import pytest
import torch
from torchvision.models import mobilenet_v3_small

import lreid_plugins as lp
from lreid_plugins.strategies.dask import DASK
from lreid_plugins.strategies.dask.style import StyleNetwork, convolve_each, recoloured
from tests.helpers import tiny_benchmark, tiny_trainer
from tests.strategies.helpers import (
    aff,
    assert_mixed,
    cross_entropy,
    gaps,
    kl,
    mean,
    pooled,
    recording,
    softplus,
    weights,
    witnessed,
)


def test_each_image_is_convolved_with_its_own_kernel():
    images, coefficients = torch.rand(2, 3, 4, 3), torch.randn(2, 84)
    found = convolve_each(images.contiguous(memory_format=torch.channels_last), coefficients)
    for n, out, y, x in itertools.product(range(2), range(3), (0, 2), (1, 2)):
        expected = coefficients[n, 81 + out] + sum(
            coefficients[n, 27 * out + 9 * c + 3 * i + j] * images[n, c, y + i - 1, x + j - 1]
            for c, i, j in itertools.product(range(3), repeat=3)
            if 0 <= y + i - 1 < 4 and 0 <= x + j - 1 < 3
        )
        assert found[n, out, y, x].item() == pytest.approx(expected.item(), abs=1e-5)


def test_recolouring_draws_from_the_batchs_own_statistics(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    images = torch.rand(5, 3, 4, 2)
    pixels = [image[1].flatten().tolist() for image in images]
    found = recoloured(images)[3, 1].flatten().tolist()
    for measure in (statistics.fmean, statistics.stdev):
        batch = [measure(values) for values in pixels]
        assert measure(found) == pytest.approx(mean(batch) + statistics.stdev(batch), 1e-4)
    assert statistics.correlation(found, pixels[3]) == pytest.approx(1)


def test_the_restoration_loss_is_l1_to_the_normalised_image():
    network = StyleNetwork("small")
    for parameter in network.predictor.parameters():
        parameter.data.zero_()
    white = torch.full((2, 3, 16, 16), 255, dtype=torch.uint8)
    expected = mean([0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225])
    assert network.restoration_loss(white).item() == pytest.approx(expected)


def test_its_losses_and_fusion_in_training(monkeypatch):
    passes, last, losses = [], {}, DASK.losses
    monkeypatch.setattr(DASK, "losses", lambda self, step: losses(self, recording(step, passes)))
    trainer, _, seen = witnessed(
        "dask", spy=lambda _, step, found: last.update(step=step, found=found), style_iterations=2
    )
    step, (restyled, _, output) = last["step"], passes[-1]
    assert len(passes) == 6  # None on the first domain.
    labels, views = step.labels.tolist(), [(1, step.images, step.output), (4.5, restyled, output)]
    assert last["found"] == pytest.approx(
        {
            "triplet": sum(
                w * mean(map(softplus, gaps(own.pooled.tolist(), labels))) for w, _, own in views
            ),
            "relation": sum(
                w * kl(aff(pooled(seen.began[1], images)), aff(own.pooled.tolist()))
                for w, images, own in views
            ),
            "restyled-identity": 4.5 * cross_entropy(output.logits.tolist(), labels),
        },
        rel=1e-3,
    )
    assert_mixed(weights(trainer.model), weights(seen.trained[1]), weights(seen.began[1]), 0.5)


def test_the_style_network_learns_its_domain():
    errors = []
    for iterations in (1, 60):
        _, method, seen = witnessed("dask", 1, style_iterations=iterations, style_lr=2e-3)
        torch.manual_seed(0)
        errors.append(method.style.restoration_loss(seen.data[0][0]).item())
    assert errors[1] < 0.7 * errors[0]


def test_the_published_encoder_takes_torchvisions_file_and_a_bad_one_fails_first():
    saved = mobilenet_v3_small(weights=None).state_dict()
    torch.save(saved, "mobilenet.pth")
    options = {"style_encoder": "mobilenet", "style_weights": "mobilenet.pth", "style_lr": 1e-9}
    _, method, _ = witnessed("dask", 1, style_iterations=1, **options)
    first = "features.0.0.weight"
    torch.testing.assert_close(method.style.encoder.state_dict()[first], saved[first])

    trainer = tiny_trainer(lp.create_strategy("dask", style_weights="mobilenet.pth"))
    with pytest.raises(lp.UserError, match=r"dask\.style_encoder=mobilenet"):
        trainer.train(tiny_benchmark(1).train_stream)
    assert trainer.clock.train_iterations == 0
