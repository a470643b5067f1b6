"""Other people's plugins: files, installed packages and objects."""

import json
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.testing import check_strategy
from tests.helpers import REPOSITORY, TINY, TINY_FLAGS, bench, scores

EXAMPLE = REPOSITORY / "examples/feature_anchor"
SOURCE = (EXAMPLE / "lreid_feature_anchor.py").read_text()
HEADER = "import lreid_plugins as lp\n"


def install(project, target, monkeypatch):
    flags = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, project], check=True)
    monkeypatch.syspath_prepend(target)


def plugin(text, name="mine.py"):
    Path(name).write_text(text)
    return name


def test_the_example_package_is_installed_found_and_run(tmp_path, monkeypatch, tiny):
    install(EXAMPLE, tmp_path / "site", monkeypatch)
    assert "[package lreid-feature-anchor" in bench("list", "strategies").stdout
    plain, idle, active = (
        lp.run(name, **tiny | {"settings": TINY | options})
        for name, options in [
            ("sft", {}),
            ("feature-anchor", {"feature-anchor.weight": "0"}),
            ("feature-anchor", {}),
        ]
    )
    assert scores(idle) == scores(plain) != scores(active)
    assert active.summary["rank3"]["seen"] >= active.summary["rank1"]["seen"]


def test_new_plugin_writes_a_package_that_installs_and_passes(tmp_path, monkeypatch):
    assert bench("new-plugin", "my-idea").exit_code == 0
    install(tmp_path / "my-idea", tmp_path / "site", monkeypatch)
    runpy.run_path("my-idea/test_lreid_my_idea.py")["test_the_method_is_sound"]()
    assert "my-idea.weight = 1.0" in bench("describe", "my-idea").stdout
    assert [bench("new-plugin", name).exit_code for name in ("my-idea", "aka", "../x")] == [2, 2, 2]


def test_a_broken_package_is_named_and_stops_no_other(tmp_path, monkeypatch):
    info = tmp_path / "site/pair-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: pair\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lreid_plugins]\nbad = pair_bad\ngood = pair_good\n")
    plugin("import not_installed_at_all", "site/pair_bad.py")
    plugin(SOURCE, "site/pair_good.py")
    monkeypatch.syspath_prepend(tmp_path / "site")
    listed = bench("list", "strategies")
    assert "pair (bad): ModuleNotFoundError" in listed.stderr
    assert "feature-anchor" in listed.stdout


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (
            SOURCE.replace("[FeatureAnchor]", "[FeatureAnchor, type('B', (FeatureAnchor,), {})]"),
            "Two strategies are named",
        ),
        (SOURCE.replace("lreid_strategies", "lreid_strategys"), "Did you mean lreid_strategies"),
        (SOURCE.replace("@hookimpl", ""), "write @hookimpl"),
        (SOURCE.replace("[FeatureAnchor]", "[FeatureAnchor()]"), "not instances"),
        (SOURCE.replace("def lreid_strategies()", "def lreid_strategies(x)"), "no arguments"),
        (SOURCE.replace("    name = ", "    name: str = "), "without a type annotation"),
        (HEADER, "registers nothing"),
    ],
)
def test_a_mistake_in_a_plugin_says_what_to_write(source, advice):
    refused = bench("list", "strategies", "--plugin", plugin(source))
    assert refused.exit_code == 2
    assert advice in refused.stderr


def test_an_option_in_capitals_can_be_set_and_one_that_is_no_data_is_refused(tiny):
    arguments = tiny | {"plugins": ["mine.py"], "settings": TINY | {"feature-anchor.T": "3"}}
    plugin(SOURCE.replace("weight", "T"))
    assert lp.run("feature-anchor", **arguments).setup["options"] == {"feature-anchor": {"T": 3}}
    plugin(SOURCE.replace("weight: float", "T: Tensor"))
    with pytest.raises(lp.UserError, match="Options are plain data"):
        lp.run("feature-anchor", **arguments)


def test_a_bug_in_a_plugin_keeps_its_traceback(sites):
    buggy = plugin(SOURCE.replace("return {}", "return {}['oops']"))
    with pytest.raises(KeyError) as raised:
        bench(
            "--strategy=feature-anchor", "--plugin", buggy, "--domain", sites / "plaza", *TINY_FLAGS
        )
    assert raised.traceback[-1].path.name == buggy


def test_a_run_loads_no_plugin_unasked_and_notices_an_edit(tiny, caplog):
    file = plugin(SOURCE)
    with pytest.raises(lp.Interrupted, match="--plugin"):
        lp.run("feature-anchor", **tiny, plugins=[file], output="run", max_time=0)
    plugin(SOURCE + "open('ran', 'w').close()")
    with pytest.raises(lp.UserError, match=r"If you trust it, pass --plugin .*mine.py"):
        lp.resume("run")
    assert lp.Embedder("run").step == 0
    assert not Path("ran").exists()
    with pytest.raises(lp.UserError, match="feature-anchor was edited"):
        lp.resume("run", plugins=[file])
    assert lp.resume("run", plugins=[file], reuse_edited=True).finished


def test_compare_reuses_nothing_of_an_edited_method_unless_told_to(tiny, caplog):
    def compare(**more):
        study = lp.compare(
            "sft,feature-anchor", **tiny, plugins=["mine.py"], output="study", **more
        )
        return list(map(scores, study.results))

    plugin(SOURCE)
    sft, before = compare()
    plugin(SOURCE.replace("self.weight *", "0 *"))
    assert compare(reuse_edited=True) == [sft, before]
    assert compare() == [sft, sft] != [sft, before]
    assert "was edited, so it runs again" in caplog.text
    assert len(lp.load_study("study").results) == 2


def test_every_other_kind_registers_the_same_way():
    file = plugin(
        HEADER
        + """
from torch import nn
from lreid_plugins.data.generated import generate

@lp.hookimpl
def lreid_datasets():
    return [lp.DatasetSpec("demo-plaza2", "", lambda *_: generate("demo-plaza", 4, 3, 1))]

@lp.hookimpl
def lreid_backbones():
    return [lp.BackboneSpec("one-layer", "", lambda: nn.Conv2d(3, 7, 8, 8))]

@lp.hookimpl
def lreid_recipes():
    return [lp.Recipe("quick", "", {"model.backbone": "one-layer", "model.weights": "none"})]

@lp.hookimpl
def lreid_benchmarks():
    return [lp.BenchmarkSpec("mine", "", ["demo-plaza2"], recipe="quick")]

@lp.hookimpl
def lreid_metrics():
    return [lp.MetricSpec("width", "", lambda retrieval: retrieval.features.shape[1])]
"""
    )
    short = {name: value for name, value in TINY.items() if name != "model.backbone"}
    with pytest.raises(lp.Interrupted):
        lp.run("sft", benchmark="mine", plugins=[file], settings=short, output="run", max_time=0)
    assert lp.resume("run", plugins=[file]).summary["width"]["seen"] == 7
    listed = json.loads(bench("list", "--json", "--plugin", file).stdout)
    assert sum(entries[-1]["origin"].endswith(file) for entries in listed.values()) == 5
    assert "quick" not in Registry().entries("recipes")


@dataclass(eq=False)
class Projected(lp.StrategyPlugin):
    name = "projected"
    replaces = ("network", "test-feature")
    size: int = 6

    def setup(self, model):
        model.backbone = torch.nn.Sequential(model.backbone, torch.nn.BatchNorm2d(model.width))
        self.head = torch.nn.Sequential(
            torch.nn.Flatten(), torch.nn.Linear(model.width * 2, self.size)
        )

    def losses(self, step):
        return {"spread": -self.head(step.output.feature_map).std(0).mean()}

    def embedder(self, model):
        return torch.nn.Sequential(model.backbone, self.head)


def test_an_object_that_replaces_the_network_and_the_test_feature(tiny, sites):
    method = Projected(size=5)
    result = lp.run(["lwf", method], **tiny, output="run")
    assert vars(method) == {"size": 5}
    assert (result.strategy, result.setup["options"]["projected"]) == ("lwf+projected", {"size": 5})
    with pytest.raises(lp.UserError, match="not loaded"):
        lp.Embedder("run")
    embedder, domain = (
        lp.Embedder("run", plugins=[Projected]),
        lp.Domain.from_folder(sites / "campus"),
    )
    query, gallery = (
        embedder([domain.root / r.path for r in side]) for side in (domain.query, domain.gallery)
    )
    labels = [
        [r[field] for r in side] for field in (1, 2) for side in (domain.query, domain.gallery)
    ]
    assert query.shape[1] == 5
    assert lp.evaluate_retrieval(query, gallery, *labels).mAP == pytest.approx(
        result.summary["mAP"]["unseen"]
    )
    assert check_strategy(method)


def test_torchreid_is_imported_once_and_in_the_form_that_both_its_layouts_have():
    statements = [
        (file.name, line.strip())
        for file in (REPOSITORY / "lreid_plugins").rglob("*.py")
        for line in file.read_text().splitlines()
        if line.strip().startswith(("import torchreid", "from torchreid"))
    ]
    assert statements == [("torchreid_parts.py", "from torchreid import data, models")]


@pytest.mark.parametrize("taken", ["ewc", "lwf"])
def test_a_plugin_may_take_any_built_in_name(tiny, caplog, taken):
    class Own(lp.StrategyPlugin):
        name = taken

    result = lp.run(Own, **tiny, output="run")
    assert result.setup["options"] == {taken: {}}
    assert f"takes the place of the built-in '{taken}'" in caplog.text
    with pytest.raises(lp.UserError, match="from a plugin that is not loaded"):
        lp.extend("run", tiny["unseen"])


def test_a_plugin_file_imports_its_sibling_and_an_edit_there_is_noticed(tiny, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine/wandb").mkdir(parents=True)  # A folder of logs is no module.
    Path("mine/method.py").write_text(
        "import wandb\nimport lreid_plugins as lp\nfrom my_constants import TITLE\n"
        "class Mine(lp.StrategyPlugin):\n    name = 'mine'\n    paper = TITLE\n"
        "@lp.hookimpl\ndef lreid_strategies():\n    return [Mine]\n"
    )
    Path("mine/my_constants.py").write_text("TITLE = 'one'")
    with pytest.raises(lp.Interrupted):
        lp.run("mine", **tiny, plugins=["mine/method.py"], output="run", max_time=0)
    Path("mine/my_constants.py").write_text("TITLE = 'two'")
    assert "Paper: two" in bench("describe", "mine", "--plugin=mine/method.py").stdout
    assert "was edited" in bench("resume", "run", "--plugin=mine/method.py").stderr
