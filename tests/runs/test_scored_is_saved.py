"""A plugin's author gets one score by every road, or is stopped with the cause."""

import re
import runpy
import tempfile
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from torch import nn

import lreid_plugins as lp
from lreid_plugins.testing import check_strategy
from tests.helpers import REPOSITORY, TINY, bench, contents, scores, tiny_domains

pytestmark = pytest.mark.slow

DOMAINS = tiny_domains(2)
HOW = {"domains": DOMAINS, "recipe": "demo", "settings": TINY, "device": "cpu"}
IMAGES = torch.rand(3, 3, 32, 16, generator=torch.Generator().manual_seed(0))


class Pool(nn.Module):
    """It tilts the channels by how many domains it has learned."""

    def __init__(self, width, state):
        super().__init__()
        self.state, self.number, held = state, 0, [0]
        self.register_buffer("tensor", torch.zeros(()))
        self.closure = lambda more=0: held.append(held.pop() + more) or held[0]
        self.layers = lp.Growing(lambda: nn.Linear(width, width))

    def count(self):
        self.tensor += self.state == "tensor"
        self.number += self.state == "number"
        self.closure(self.state == "closure")

    def forward(self, feature_map):
        pooled = feature_map.mean((2, 3))
        tilt = torch.linspace(0, 1, pooled.shape[1]) * (self.tensor + self.number + self.closure())
        return pooled * (1 + tilt) + sum(layer(pooled) for layer in self.layers)


def built_from(state, act, grows, claims_idle):
    @dataclass(eq=False)
    class Built(lp.StrategyPlugin):
        name = "built"
        replaces = ("network",) if state or grows else ()
        idle_on_first_domain = claims_idle

        def setup(self, model):
            if self.replaces:
                model.pool = Pool(model.width, state)

        def before_training_exp(self, strategy, **kwargs):
            if grows:
                strategy.model.pool.layers.grow()

        def after_training_exp(self, strategy, **kwargs):
            if state:
                strategy.model.pool.count()

        def losses(self, step):
            return {"small": step.output.pooled.square().mean()} if act == "loss" else {}

        def augment(self, images, standard):
            return standard(images.flip(2) if act == "augmentation" else images)

        def before_eval(self, strategy, **kwargs):
            if act == "swap" and strategy.clock.train_iterations:
                strategy.model.backbone[0].weight.data.neg_()

        after_eval = before_eval

        def after_eval_forward(self, strategy, **kwargs):
            if act == "output":
                strategy.mb_output = strategy.mb_output.relu()

    return Built


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([None, "tensor", "number", "closure"]),
    st.sampled_from([None, "loss", "augmentation", "swap", "output"]),
    st.booleans(),
    st.booleans(),
)
@example(None, "loss", False, True)
@example(None, "augmentation", False, True)
@example(None, "swap", False, True)
@example(None, "output", False, False)
@example("tensor", "loss", True, True)
@example("number", None, False, False)
@example("closure", None, True, False)
def test_every_road_gives_one_score_or_the_method_is_stopped(state, act, grows, claims_idle):
    method = built_from(state, act, grows, claims_idle)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = lp.compare(["sft", method], **HOW, output=folder / "study")
        if state in ("number", "closure") or act in ("swap", "output"):
            with pytest.raises(lp.UserError, match=r"state that is not saved|evaluation callback"):
                lp.run(method, **HOW, output=folder / "run")
            assert [result.label for result in study.results] == ["sft"]
            assert "built" in study.problems[0]
            return
        alone = lp.run(method, **HOW, output=folder / "run")
        assert scores(alone) == scores(next(r for r in study.results if r.label == "built"))
        model = lp.Embedder(alone.folder, plugins=[method])
        lp.export(model, folder=folder / "model")
        for each in (model, lp.Embedder(folder / "model", plugins=[method])):
            (found,) = lp.evaluate(each, DOMAINS[1])
            expected = alone.matrix.score(2, DOMAINS[1].name)
            assert found.models[0].scores["mAP"] == pytest.approx(expected)


@dataclass(eq=False)
class Late(lp.StrategyPlugin):
    name = "late"
    idle_on_first_domain = True

    start: int = 100

    def losses(self, step):
        acts = self.current_domain.index or self.epoch >= self.start
        return {"small": step.output.pooled.square().mean()} if acts else {}

    def before_training_epoch(self, strategy, **kwargs):
        self.epoch = strategy.clock.train_exp_epochs


@pytest.mark.parametrize(("start", "shares"), [(100, True), (4, False)])
def test_a_study_shares_a_first_step_only_if_the_claim_holds(start, shares, caplog):
    caplog.set_level("INFO")
    longer = HOW | {"settings": TINY | {"train.first_epochs": 5}}
    lp.compare(["sft", Late(start)], **longer)
    assert ("sharing the first domain" in caplog.text) == shares
    assert ("says that it is idle then, and is not" in caplog.text) != shares


@dataclass(eq=False)
class Shallow(lp.StrategyPlugin):
    name = "shallow"
    replaces = ("identity-loss", "test-feature")
    stages_used = 3

    def embedder(self, model):
        return lp.StageDescriptor(model)

    def losses(self, step):
        return {"small": step.output.pooled.square().mean()}


@dataclass(eq=False)
class Quiet(lp.StrategyPlugin):
    name = "quiet"

    weight: float = lp.option(1.0, "", affects_scores=False)

    def losses(self, step):
        return {"small": self.weight * step.output.pooled.square().mean()}


@pytest.mark.parametrize(
    ("method", "check"),
    [
        (built_from(None, "loss", False, True), "shares a first step rightly"),
        (built_from(None, "swap", False, False), "scores what it saves"),
        (built_from("number", None, False, False), "restores its state"),
        (Shallow, "needs only the stages that it states"),
        (Quiet, "declares its options rightly"),
    ],
)
def test_the_check_tests_each_claim(method, check):
    with pytest.raises(AssertionError, match=f"- {check}: "):
        check_strategy(method)


PLUGIN = """
from copy import deepcopy
from torch import nn
import lreid_plugins as lp

class Feature(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images):
        return self.network.embed(images).tanh()

class Mine(lp.StrategyPlugin):
    name = "mine"
    replaces = ("test-feature",)

    def setup(self, model):
        self.copy = deepcopy(model).requires_grad_(False)

    def after_training_exp(self, strategy, **kwargs):
        self.copy.load_state_dict(strategy.model.state_dict())
        self.prototypes = self.current_domain.features()

    def embedder(self, model):
        return Feature(self.copy)

@lp.hookimpl
def lreid_strategies():
    return [Mine]
"""


def test_an_edit_is_refused_exactly_if_it_changes_the_features_and_never_blocks_a_purge(
    tiny, sites
):
    plugin = Path("mine.py")
    plugin.write_text(PLUGIN)
    lp.run("mine", **tiny, plugins=[plugin], output="run")
    lp.export(lp.Embedder("run", plugins=[plugin]), folder="model")
    plugin.write_text(PLUGIN + "# A comment.")
    assert lp.Embedder("run", plugins=[plugin])(IMAGES).shape == (3, 128)
    plugin.write_text(PLUGIN.replace("tanh", "relu"))
    for words in (
        ["eval", "run"],
        ["embed", "model", sites / "plaza", "--output=f.npz"],
        ["export", "run", "--model=again"],
    ):
        done = bench(*words, "--plugin", plugin)
        assert done.exit_code == 2
        assert "mine was edited" in done.stderr
    assert bench("purge", "run", "--domain=plaza", "--plugin", plugin).exit_code == 0


def test_an_export_holds_only_the_network_that_is_scored(tiny, finished):
    Path("mine.py").write_text(PLUGIN)
    ema = runpy.run_path(str(REPOSITORY / "examples/ema.py"))["EMA"]
    assert check_strategy(ema)
    lp.export(finished.folder, folder="plain")
    for name, plugin in (("mine", "mine.py"), ("ema", ema)):
        run = lp.run(name, **tiny, plugins=[plugin])
        model = lp.Embedder(run.folder, plugins=[plugin])
        lp.export(model, folder=name)
        assert torch.equal(lp.Embedder(name, plugins=[plugin])(IMAGES), model(IMAGES))
        sizes = [len(contents(f)[Path("model.safetensors")]) for f in (name, "plain")]
        assert sizes[0] < 1.05 * sizes[1]
    assert lp.Embedder("ema").fingerprint == model.fingerprint  # It needs no plugin.


def test_a_steps_file_holds_each_tensor_once(finished):
    state = torch.load(finished.folder / "checkpoints/step-2.pt", weights_only=True)
    stored = {tensor.data_ptr() for tensor in state["model"].values()}
    assert {tensor.data_ptr() for tensor in state["feature"]["tensors"].values()} <= stored


def test_a_method_can_build_on_pad():
    @dataclass(eq=False)
    class More(type(lp.create_strategy("pad"))):
        name = "more"

        def setup(self, model):
            super().setup(model)
            last = model.backbone.network.blocks[-1]
            last.mlp = nn.Sequential(last.mlp, deepcopy(last.norm2))

    run = lp.run(More, **HOW | {"settings": TINY | More.check_settings})
    assert lp.Embedder(run.folder, plugins=[More]).module.weights == run.matrix.rows[2].model


def test_a_plugin_file_may_only_register_a_data_set_with_torchreid(sites):
    page = (REPOSITORY / "docs/avalanche.md").read_text()
    Path("shop.py").write_text(re.search(r"```python\n(# file: shop.py.*?)```", page, re.S)[1])
    Path("shop").symlink_to(sites / "plaza")
    how = HOW | {"domains": ["shop"], "data_root": ".", "plugins": ["shop.py"]}
    for _ in range(2):
        assert lp.run("sft", **how).matrix.score(1, "shop") > 0
