"""A trained model as a folder of its own."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import lreid_plugins as lp
from tests.helpers import bench, contents

pytestmark = pytest.mark.slow

IMAGES = torch.rand(3, 3, 32, 16, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "name", ["aka", "lstkc", "dkp", "krkc", "scatter", "keel", "dkp+scatter", "pad"]
)
def test_the_folder_gives_the_runs_features(name, run_of):
    result = run_of(name)
    for step in (0, 1, 2):
        stored = lp.Embedder(result.folder, step)
        assert stored.module.weights == result.matrix.rows[step].model
        lp.export(stored, folder=f"model-{step}")
        alone = lp.Embedder(f"model-{step}")
        assert alone.fingerprint == stored.fingerprint
        assert torch.equal(alone(IMAGES), stored(IMAGES))


def test_it_holds_no_path_and_no_name_and_says_what_it_is(own_sites, tiny):
    (own_sites / "plaza/0003").rename(own_sites / "plaza/visitor-seven")
    lp.run("sft", **tiny | {"domains": [own_sites / "plaza"], "unseen": []}, output="run")
    assert bench("export", "run", "--model=model").exit_code == 0
    files = {path.name: content for path, content in contents("model").items()}
    assert files.keys() == {"config.json", "model.safetensors", "README.md"}
    for secret in (str(own_sites.parent), "visitor-seven"):
        assert not any(secret.encode() in content for content in files.values())
    score = f"{100 * lp.load_result('run').matrix.score(1, 'plaza'):.1f}"
    for fact in ("sft", "plaza (generated data)", score, "32 high", "research only"):
        assert fact in files["README.md"].decode()
    assert bench("export", "run", "--model=model").exit_code == 2


def test_keels_folder_has_no_last_stage(tiny, sites):
    more = {"model.backbone": "resnet18", "train.epochs": 1, "train.steps_per_epoch": 1}
    changes = {"domains": [sites / "plaza"], "unseen": [], "settings": tiny["settings"] | more}
    lp.export(lp.run("keel", **tiny | changes).folder, folder="model")
    assert not any("layer4" in name for name in load_file("model/model.safetensors"))
    assert sum(map(len, contents("model").values())) < 16e6


def test_commands_take_it_in_place_of_a_run(run_of, sites):
    run = run_of("scatter").folder
    lp.export(run, folder="model")
    scores = [
        json.loads(bench("eval", model, "--domain", sites / "campus", "--json").stdout)["mAP"]
        for model in (run, "model")
    ]
    assert scores[0] == scores[1]
    query = next((sites / "campus").rglob("*.png"))
    assert lp.search("model", query, sites / "campus", top=1)[query][0].path == query
    assert bench("threshold", "model", "--domain", sites / "campus").exit_code == 0
    assert "Name one with --domain" in bench("eval", "model").stderr
    assert "in its run" in bench("embed", "model", query, "--output=f.npz", "--step=1").stderr


def test_loading_it_imports_no_avalanche(run_of):
    lp.export(run_of("keel").folder, folder="model")
    program = (
        "import sys, torch, lreid_plugins as lp; lp.Embedder('model')(torch.rand(3, 32, 16));"
        "print(sorted({'avalanche', 'wandb', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_a_hub_id_is_one_commit_of_a_model_and_a_mistyped_run_is_never_sent_there(finished, hub):
    for step in (1, 2):
        own = lp.Embedder(finished.folder, step)
        lp.export(own, folder=f"runs/{step}")
        hub.commit("team/model", f"runs/{step}")
        assert torch.equal(lp.Embedder("team/model")(IMAGES), own(IMAGES))
    with pytest.raises(lp.UserError, match="not a run"):
        lp.Embedder("runs/modle")
    assert set(hub.asked) == {"team/model"}


@dataclass(eq=False)
class Squashed(lp.StrategyPlugin):
    name = "squashed"
    replaces = ("test-feature",)

    def embedder(self, model):
        return torch.nn.Sequential(lp.PooledFeature(model), torch.nn.Tanh())


def test_a_third_partys_feature_needs_its_plugin(tiny):
    run = lp.Embedder(lp.run(Squashed, **tiny).folder, plugins=[Squashed])
    lp.export(run, folder="model")
    assert "needs the plugin that registers squashed" in Path("model/README.md").read_text()
    with pytest.raises(lp.UserError, match="squashed"):
        lp.Embedder("model")
    assert torch.equal(lp.Embedder("model", plugins=[Squashed])(IMAGES), run(IMAGES))


def test_damaged_weights_are_named(finished):
    lp.export(finished.folder, folder="model")
    Path("model/model.safetensors").write_bytes(b"cut")
    with pytest.raises(lp.UserError, match="damaged"):
        lp.Embedder("model")


def test_another_exports_weights_and_an_edited_description_are_refused(run_of):
    for step in (1, 2):
        lp.export(lp.Embedder(run_of("scatter").folder, step), folder=f"model-{step}")
    shutil.copy("model-1/model.safetensors", "model-2")
    with pytest.raises(lp.UserError, match="belongs to another model"):
        lp.Embedder("model-2")
    config = Path("model-1/config.json")
    config.write_text(config.read_text().replace('"focus": 1.5', '"focus": 4'))
    with pytest.raises(lp.UserError, match="no longer gives the features"):
        lp.Embedder("model-1")


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_export_leaves_no_half_model_and_the_next_one_clears_up(
    exists, finished, monkeypatch
):
    def die(*_):
        raise KeyboardInterrupt

    if exists:
        Path("model").mkdir()
    with monkeypatch.context() as killed:
        killed.setattr("lreid_plugins.inference.export.model_card", die)
        killed.setattr("lreid_plugins.store.staging.shutil.rmtree", lambda *_, **__: None)
        with pytest.raises(KeyboardInterrupt):
            lp.export(finished.folder, folder="model")
    assert not Path("model/config.json").exists()
    assert len(list(Path().rglob("model.safetensors"))) == 1
    lp.export(finished.folder, folder="model")
    assert list(Path().rglob("model.safetensors")) == [Path("model/model.safetensors")]
