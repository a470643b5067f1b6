import logging
from dataclasses import dataclass

import pytest
import torch
from avalanche.core import SupervisedPlugin

import lreid_plugins as lp
from lreid_plugins.compute import devices
from lreid_plugins.compute import passes as compute
from lreid_plugins.compute.ranks import Ranks
from lreid_plugins.config.layers import build_settings
from lreid_plugins.data.loading import augment
from lreid_plugins.runs import runner
from lreid_plugins.studies.compare import _workers
from lreid_plugins.training.feeding import Feeder
from lreid_plugins.training.optimisation import build_optimizer
from tests.helpers import TINY, bench, scores, tiny_benchmark, tiny_trainer
from tests.second_device import DEVICE, SecondDevice

pytestmark = pytest.mark.slow

SETTINGS = {"train.epochs": 1, "train.steps_per_epoch": 2, "augment.colour": 1}
SETTINGS |= {"augment.erase": 0.5, "train.optimizer": "sgd", "train.lr": 1e-3}


@pytest.fixture(autouse=True)
def emulated_system(monkeypatch):
    """The emulated device calls itself mps, so torch 2.6 asks for the version of macOS."""
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *_: True)
    monkeypatch.setattr("lreid_plugins.compute.devices.UNSUPPORTED", None)


class Watch(SupervisedPlugin):
    """Over whole epochs, so that loading a batch counts too."""

    def __init__(self, emulator):
        self.emulator, self.iterations = emulator, 0

    def before_training_epoch(self, strategy, **kwargs):
        self.emulator.watching = True

    def after_training_iteration(self, strategy, **kwargs):
        self.iterations += 1
        self.emulator.watching = self.iterations % len(strategy.dataloader) > 0


def train(method, device, watch=None):
    benchmark, trainer = tiny_benchmark(), tiny_trainer(method, settings=SETTINGS, device=device)
    trainer.plugins[-1:-1] = [watch] if watch else []
    trainer.train(benchmark.train_stream)
    trainer.eval(benchmark.test_stream[0])
    return [row[-1] for row in trainer.reid.losses.history], trainer.evaluator.matrix


@pytest.mark.parametrize("name", lp.list_names("strategies"))
def test_every_method_trains_on_a_second_device_without_waiting_for_it(name):
    augment._kept_statistics.cache_clear()
    with SecondDevice() as emulator:
        losses, matrix = train(name, DEVICE, watch := Watch(emulator))
    if name in ("aka", "krkc", "scatter"):
        expected = train(name, "cpu")
        assert losses == pytest.approx(expected[0], rel=1e-3, abs=1e-5)
        assert matrix.score(3, "demo-plaza") == pytest.approx(expected[1].score(3, "demo-plaza"))
    # One copy an iteration, one more for a method's own view, and once ImageNet's statistics.
    views = 2 if name in ("krkc", "dask", "dkp-plus") else 1
    assert watch.iterations <= emulator.copies <= views * watch.iterations + 1


@pytest.mark.parametrize("name", ["sft", "krkc", "dkp", "keel"])
def test_a_run_is_scored_costed_and_used_on_a_second_device(name, tiny, sites):
    augment._kept_statistics.cache_clear()
    crops = sorted((sites / "campus").rglob("*.png"))[:3]
    with SecondDevice():
        result = lp.run(name, **tiny | {"device": str(DEVICE)}, output="run")
        lp.export("run", folder="model")
        found = [lp.Embedder(model, device=str(DEVICE)).embed(crops) for model in ("run", "model")]
    assert result.cost["multiply_adds"] > 0
    for vectors in found:
        assert vectors == pytest.approx(lp.Embedder("run", device="cpu").embed(crops), abs=1e-4)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x + torch.ones(x.shape[1]), "wrong device"),
        (lambda x: x / x.max().item(), "waits"),
        (lambda x: x[x > 0], "waits"),
        (lambda x: x + torch.ones(x.shape[1]).to(x.device), "blocking copy"),
    ],
)
def test_the_emulated_device_finds_what_a_gpu_would(fault, message):
    @dataclass(eq=False)
    class Faulty(lp.StrategyPlugin):
        name = "faulty"

        def losses(self, step):
            return {"fault": fault(step.output.pooled).mean()}

    with SecondDevice() as emulator, pytest.raises(AssertionError, match=message):
        train(Faulty(), DEVICE, Watch(emulator))


def test_sgd_is_left_its_foreach_path_and_scoring_has_no_tf32():
    sgd = build_optimizer(build_settings({"train.optimizer": "sgd"}).train, torch.device("cpu"))
    assert sgd.defaults["fused"] is sgd.defaults["foreach"] is None
    cudnn, seen = torch.backends.cudnn, []

    def uses_tf32():
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    with SecondDevice():
        passes = compute.Compute(build_settings().train, DEVICE, Ranks(), None)
        passes.embed(
            lambda images: seen.append(uses_tf32()) or images, torch.zeros(1, device=DEVICE)
        )
    assert (seen, uses_tf32()) == ([False], True)


def test_each_rank_decodes_only_its_own_images():
    dataset, indices = tiny_benchmark(1).train_stream[0].dataset, [4, 0, 7, 4, 3]
    whole = Feeder(dataset, torch.device("cpu"), Ranks()).decode(indices)
    parts = [Feeder(dataset, torch.device("cpu"), Ranks(n, 3)).decode(indices) for n in range(3)]
    assert [int(part.flatten(1).any(1).sum()) for part in parts] == [2, 3, 0]
    assert torch.equal(sum(parts), whole)


def test_a_gpu_that_cannot_be_used_is_explained(monkeypatch, caplog, tiny):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(devices, "_has_nvidia_card", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._warn_about_an_idle_gpu.cache_clear()
    with caplog.at_level(logging.INFO, "lreid_plugins"):
        lp.run("scatter", **tiny | {"device": "auto"})
    assert "the CPU is used" in caplog.text and "The device is cpu" in caplog.text
    assert "built without CUDA" in bench("--strategy=sft", "--device=cuda").stderr

    def old_driver():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", old_driver)
    assert "too old" in bench("--strategy=sft", "--device=cuda").stderr


def test_a_studys_parent_touches_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "_lazy_init", pytest.fail)
    assert _workers(2, None, "auto")._devices == ["cuda:0", "cuda:1"]
    with pytest.raises(lp.UserError, match="the last GPU is cuda:1"):
        _workers(2, None, "cuda:2")


def test_checkpoints_are_written_by_time_and_at_a_stop(tiny, finished, monkeypatch):
    written, write, steps = [], runner.write_checkpoint, iter(range(99))
    monkeypatch.setattr(
        runner, "write_checkpoint", lambda p, s: (written.append(p.stem), write(p, s))
    )

    def stop_in_the_fourth_epoch(self, strategy, **kwargs):
        if next(steps) == 10:
            raise KeyboardInterrupt

    monkeypatch.setattr(
        runner.ProgressDisplay, "after_training_iteration", stop_in_the_fourth_epoch
    )
    with pytest.raises(lp.Interrupted):
        lp.run("aka", **tiny | {"settings": TINY | {"train.checkpoint_seconds": 1e6}}, output="run")
    resumable = [name[7:] for name in written if name.startswith("resume")]
    assert resumable == ["0000-00000", "0001-00000", "0001-00001"]
    assert scores(lp.resume("run")) == scores(finished)


def test_a_named_gpu_becomes_the_current_one(monkeypatch):
    current = []
    monkeypatch.setattr(devices, "_obstacle", lambda index: None)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: torch.tensor(0))
    assert [devices.resolve_device("cuda:1")] == current == [torch.device("cuda:1")]
