"""Parameters that a method adds to the network, and the rates of the network's own."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import lreid_plugins as lp
from lreid_plugins.testing import check_strategy
from tests.helpers import REPOSITORY, TINY, scores, tiny_benchmark, tiny_clip, tiny_trainer

LORA = REPOSITORY / "examples/lora.py"
ON_CLIP = TINY | {"model.backbone": "clip-mini", "model.pooling": "token"}
CONSTANT = {"train.schedule": "step", "train.lr": 0.01}


def rates(trainer):
    trainer.train(tiny_benchmark(2).train_stream[trainer.finished_steps])
    held = {p: group["lr"] for group in trainer.optimizer.param_groups for p in group["params"]}
    return {name: held.get(p) for name, p in trainer.model.named_parameters()}


def test_the_last_blocks_train_each_at_a_share_of_the_next_ones_rate():
    settings = CONSTANT | {"train.blocks": 3, "train.layer_decay": 0.5, "train.bias_factor": 2}
    found = rates(tiny_trainer(model=tiny_clip(), settings=settings))
    blocks = [found[f"backbone.network.blocks.{n}.mlp.fc1.weight"] for n in range(6)]
    assert blocks == [None, None, None, 0.0025, 0.005, 0.01]
    assert found["backbone.network.blocks.4.mlp.fc1.bias"] == 0.01
    assert (found["backbone.network.pos_embed"], found["backbone.projection.weight"]) == (
        None,
        0.01,
    )
    of_resnet = rates(tiny_trainer(settings=CONSTANT | {"train.blocks": 1}))
    assert [of_resnet[f"backbone.{n}.conv1.weight"] for n in (3, 4, 5)] == [None, None, 0.01]
    with pytest.raises(lp.UserError, match="has 3 blocks"):
        tiny_trainer(settings={"train.blocks": 4})


def test_added_parameters_have_their_methods_rate_also_under_a_later_trainer():
    settings = CONSTANT | {"train.groups.pad": {"lr": 0.5, "weight_decay": 0.25}}
    rates(first := tiny_trainer("pad", settings=settings))
    second = tiny_trainer("pad", settings=settings, model=first.model)
    second.clock.train_exp_counter = 1
    found = rates(second)
    prompts = "backbone.network.blocks.5.prompts"
    assert [found[f"{prompts}.{own}"] for own in ("shared", "pool.0.tokens", "pool.1.tokens")] == [
        0.5,
        None,
        0.5,
    ]
    assert found["backbone.network.blocks.5.mlp.fc1.weight"] == 0.01
    assert {g["name"]: g["weight_decay"] for g in second.optimizer.param_groups} == {
        "model": 0,
        "pad": 0.25,
    }


@pytest.mark.parametrize(
    ("group", "message"),
    [("lwv", "lwf"), ("aka", "names none"), ("model", "train.groups"), ("lwf", "would do nothing")],
)
def test_a_group_that_names_nothing_is_refused(group, message, tiny):
    settings = {f"train.groups.{group}.lr": 0.1}
    with pytest.raises(lp.UserError, match=message):
        lp.run("lwf", **tiny | {"settings": TINY | settings}, output="run")
    with pytest.raises(lp.UserError, match=f"train.groups.{group}"):
        tiny_trainer("lwf", settings=settings)
    assert not Path("run").exists()


@dataclass(eq=False)
class Careless(lp.StrategyPlugin):
    name = "careless"
    replaces = ("network",)

    def setup(self, model):
        model.backbone.five_axes = nn.Parameter(torch.zeros(2, 2, 2, 2, 2))
        model.extras = nn.ModuleList()

    def before_training_exp(self, strategy, **kwargs):
        strategy.model.extras.append(nn.Linear(1, 1))


def test_a_run_that_could_not_be_opened_stops_after_one_epoch(tiny):
    with pytest.raises(lp.UserError, match="Growing"):
        lp.run(Careless(), **tiny, output="run")
    assert lp.load_result("run").matrix.steps == 0


def test_the_lora_example_passes_resumes_extends_and_leaves_its_run(tiny, sites):
    assert check_strategy("lora", plugins=[LORA])
    given = tiny | {"settings": ON_CLIP | {"train.groups.lora.lr": 0.03}, "plugins": [LORA]}
    unbroken = lp.run("lora", **given, output="unbroken")
    lp.run("lora", **given | {"domains": [sites / "plaza"]}, output="run")
    with suppress(lp.Interrupted):
        lp.extend("run", sites / "depot", max_time=0, plugins=[LORA])
    assert scores(lp.resume("run", plugins=[LORA])) == scores(unbroken)
    adapters, head = 6 * 8 * (32 + 96), 48 + 5 * 48
    assert unbroken.cost["trained_parameters"] == adapters + 2 * head

    lp.export(lp.Embedder("run", plugins=[LORA]), folder="model")
    images = torch.rand(2, 3, 32, 16)
    stored, alone = (lp.Embedder(source, plugins=[LORA]) for source in ("run", "model"))
    assert len(stored.module.network.backbone.network.blocks[0].attn.qkv.adapters) == 2
    assert torch.equal(stored(images), alone(images))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["clip-reid", "pad", "lora", "keel"])
def test_onnx_gives_the_same_features(name, tiny):
    lp.run(name, **tiny | {"settings": ON_CLIP}, plugins=[LORA], output="run")
    lp.export(embedder := lp.Embedder("run", plugins=[LORA]), onnx="model.onnx", consumer="torch")
    images, session = torch.randn(5, 3, 32, 16), onnxruntime.InferenceSession("model.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    np.testing.assert_allclose(found, embedder.module(images).detach(), atol=1e-4)


def test_a_method_is_checked_on_a_plugins_backbone():
    Path("own.py").write_text(
        "import lreid_plugins as lp, torch\n"
        "@lp.hookimpl\n"
        "def lreid_backbones():\n"
        "    return [lp.BackboneSpec('one-layer', '', lambda: torch.nn.Conv2d(3, 8, 3))]\n"
    )
    assert check_strategy("lwf", {"model.backbone": "one-layer"}, plugins=["own.py"])
