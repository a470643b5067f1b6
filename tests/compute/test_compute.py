import shutil
from functools import partial

import pytest
import torch
from avalanche.core import SupervisedPlugin
from torch import nn
from torch._inductor import metrics

import lreid_plugins as lp
from lreid_plugins.compute import winograd
from lreid_plugins.compute.passes import Compute
from lreid_plugins.config.layers import build_settings
from lreid_plugins.runs.memory import memory_advice
from lreid_plugins.training.trainer import ReIDTrainer
from tests.helpers import scores, tiny_benchmark, tiny_trainer, trained_digest

ONE_STEP = {"train.epochs": 1, "train.steps_per_epoch": 1, "train.lr": 1e-9}
ONE_STEP |= {"train.schedule": "step"}


def last_losses(settings, size="32x16"):
    trainer = tiny_trainer("lwf", settings=ONE_STEP | settings)
    benchmark = tiny_benchmark(2, image_size=size)
    trainer.train(benchmark.train_stream)
    trainer.eval(benchmark.test_stream)
    return trainer.reid.losses.epoch_means | {"mAP": trainer.evaluator.matrix.summary()["seen"]}


def test_winograd_reaches_the_model_the_teacher_and_scoring_and_can_be_turned_off(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    batches, apply = [], winograd._Convolution.apply
    monkeypatch.setattr(
        winograd._Convolution,
        "apply",
        lambda images, weight: (
            weight.shape[0] != 64 or batches.append((len(images), weight.requires_grad)),
            apply(images, weight),
        )[1],
    )
    without = last_losses({"train.winograd": False}, "128x64")
    assert batches == []
    assert last_losses({}, "128x64") == pytest.approx(without, rel=1e-4)
    assert batches == [(8, True), (8, True), (8, False), (12, True), (12, True)]
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    batches.clear()
    last_losses({}, "128x64")
    assert batches == []


def test_a_compiled_backbone_gives_the_same_losses(monkeypatch):
    graphs = []
    # Generating code would need a C++ compiler, and a minute.
    tracing = partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", tracing)
    assert last_losses({"train.compile": True}) == pytest.approx(last_losses({}))
    assert len(graphs) == 2  # The model's and the teacher's, each of them whole.


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_keel_trains_through_generated_code_and_never_runs_the_last_stage():
    losses = []
    for compiled in (False, True):
        torch.manual_seed(0)
        layers = [nn.Conv2d(3 if n == 0 else 8, 8, 3, 2, 1) for n in range(4)]
        model = lp.create_model(nn.Sequential(*(nn.Sequential(c, nn.ReLU()) for c in layers)))
        trainer = tiny_trainer("keel", model=model, settings=ONE_STEP | {"train.compile": compiled})
        trainer.model.backbone[-1].forward = None
        metrics.reset()
        trainer.train(tiny_benchmark(1).train_stream)
        losses.append(trainer.reid.losses.epoch_means)
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    assert metrics.generated_kernel_count > 0


@pytest.mark.parametrize("wanted", [True, False])
def test_the_choice_of_algorithms_holds_in_training_only(wanted, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    trainer = tiny_trainer(settings=ONE_STEP | {"train.deterministic": wanted})
    seen, watcher = [], SupervisedPlugin()
    watcher.after_update = lambda *_, **__: seen.append(
        (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark)
    )
    trainer.plugins.append(watcher)
    trainer.train(tiny_benchmark(1).train_stream)
    watcher.after_update()
    assert seen == [(wanted, not wanted), (False, False)]


@pytest.mark.parametrize(
    ("owner", "method", "advice"),
    [
        (ReIDTrainer, "backward", r"in training.*train.identities_per_batch \(now 4\)"),
        (Compute, "embed", r"in scoring.*eval.batch_size \(now 64\) or data.cache_mb"),
    ],
)
def test_running_out_of_memory_gives_fitting_advice_and_loses_nothing(
    owner, method, advice, tiny, finished, monkeypatch
):
    calls, real = [], getattr(owner, method)

    def greedy(*arguments):
        calls.append(None)
        return torch.empty(1 << 60, dtype=torch.uint8) if len(calls) == 8 else real(*arguments)

    monkeypatch.setattr(owner, method, greedy)
    with pytest.raises(lp.TrainingError, match=f"machine ran out of memory {advice}"):
        lp.run("aka", **tiny, output="run")
    assert scores(lp.resume("run")) == scores(finished)


def test_other_errors_get_no_advice_and_a_full_device_its_own():
    settings = build_settings({"train.precision": "fp32"})
    assert memory_advice(RuntimeError("shapes differ"), settings) is None
    assert "train.precision" in memory_advice(torch.OutOfMemoryError(), settings)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", lp.list_names("strategies"))
def test_on_a_gpu(name):
    benchmark, trainer = tiny_benchmark(), tiny_trainer(name, device="cuda")
    trainer.train(benchmark.train_stream)
    trainer.eval(benchmark.test_stream)
    trainer.save("gpu.pt")
    on_cpu = tiny_trainer(name)
    on_cpu.load("gpu.pt")
    on_cpu.eval(benchmark.test_stream)
    expected = on_cpu.evaluator.matrix.summary()["seen"]
    assert trainer.evaluator.matrix.summary()["seen"] == pytest.approx(expected, abs=0.05)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("compiled", [False, True])
def test_a_deterministic_run_repeats_on_a_gpu(compiled):
    settings = {"train.deterministic": True, "train.compile": compiled}
    first, second = (tiny_trainer("aka", settings=settings, device="cuda") for _ in range(2))
    assert trained_digest(first) == trained_digest(second)


def test_scoring_in_bfloat16_changes_only_the_backbones_rounding():
    images = torch.randn(4, 3, 32, 16)
    trainers = [tiny_trainer(settings={"eval.precision": kind}) for kind in ("fp32", "bf16")]
    exact, rounded = (t.reid.compute.embed(t.reid.embedder().eval(), images) for t in trainers)
    assert rounded.dtype == torch.float32
    assert 0 < (exact - rounded).norm() < 0.03 * exact.norm()
