import json

import pytest
import torch
from torch import nn

import lreid_plugins as lp
from lreid_plugins.compute.folding import for_bfloat16
from lreid_plugins.compute.small_maps import SmallMaps
from tests.helpers import TINY, scores


@pytest.fixture
def cpu_has_bf16(monkeypatch):
    def switch(native):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)

    return switch


def with_precision(tiny, precision):
    return tiny | {"settings": TINY | {"train.precision": precision}}


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16"), (False, "fp32")])
def test_a_run_records_what_auto_meant_and_goes_on_so(tiny, cpu_has_bf16, native, precision):
    cpu_has_bf16(native)
    with pytest.raises(lp.Interrupted):
        lp.run("lwf", **with_precision(tiny, "auto"), output="run", max_time=0)
    cpu_has_bf16(not native)
    resumed = lp.run("lwf", **with_precision(tiny, "auto"), output="run", resume=True)
    assert resumed.setup["settings"]["train"]["precision"] == precision
    assert scores(resumed) == scores(lp.run("lwf", **with_precision(tiny, precision)))


def test_a_stored_auto_on_a_cpu_means_float32(tiny, cpu_has_bf16, finished, tmp_path):
    with pytest.raises(lp.Interrupted):
        lp.run("aka", **tiny, output="run", max_time=0)
    for file in (tmp_path / "run/run.json", tmp_path / "run/results.json"):
        content = json.loads(file.read_text())
        content["setup"]["settings"]["train"]["precision"] = "auto"
        file.write_text(json.dumps(content))
    cpu_has_bf16(True)
    assert scores(lp.resume("run")) == scores(finished)


def test_a_small_map_gets_the_convolutions_values_and_gradients():
    convolution = nn.Conv2d(512, 512, 3, padding=1)
    images = torch.randn(2, 512, 4, 2, requires_grad=True)
    inputs, weights = (images, *convolution.parameters()), torch.randn(2, 512, 4, 2)
    expected = convolution(images)
    with SmallMaps():
        found = convolution(images)
    assert "Convolution" not in found.grad_fn.name()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(output, inputs, weights) for output in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


class Block(nn.Module):
    def __init__(self, shortcut):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.norm.running_mean.normal_()
        self.shortcut = shortcut

    def forward(self, images):
        features = self.convolution(images)
        return self.norm(features) + self.shortcut * features


@pytest.mark.parametrize("shortcut", [0, 1])
def test_batchnorm_is_folded_only_where_nothing_else_reads_its_input(shortcut):
    block, images = Block(shortcut).eval(), torch.randn(2, 3, 8, 8)
    prepared = for_bfloat16(block, images, None)
    with torch.autocast("cpu", torch.bfloat16):
        found = prepared(images).float()
    assert isinstance(prepared.norm, nn.Identity) == (not shortcut)
    assert (found - block(images)).norm() < 0.02 * found.norm()


@pytest.mark.parametrize("method", ["aka", "keel", "krkc", "pad"])
def test_the_bfloat16_engine_changes_only_the_rounding(method, run_of, sites):
    crops, run = sorted((sites / "campus").rglob("*.png"))[:5], run_of(method).folder
    exact, rounded = (lp.Embedder(run, engine=engine)(crops) for engine in ("torch", "bf16"))
    assert 0 < (exact - rounded).norm() < 0.1 * exact.norm()
