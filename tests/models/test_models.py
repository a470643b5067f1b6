import os
import pickle
from types import ModuleType

import numpy as np
import pytest
import torch
from safetensors.torch import save, save_file
from torchreid import models as torchreid_models

import lreid_plugins as lp
from lreid_plugins.models.factory import weights_digest
from tests.helpers import tiny_model

IMAGES = torch.randn(2, 3, 64, 32, generator=torch.manual_seed(0))


def resnet18_state():
    return torchreid_models.build_model("resnet18", 751, pretrained=False).state_dict()


@pytest.mark.slow
@pytest.mark.parametrize("name", lp.list_names("backbones"))
def test_every_listed_backbone_trains(name):
    model = lp.create_model(name, weights="none", image_size="64x32")
    model.heads.grow(5)
    output = model.outputs(IMAGES)
    output.logits.sum().backward()
    assert output.feature_map.shape[:2] == output.embedding.shape == (2, model.width)
    assert next(model.backbone.parameters()).grad is not None


@pytest.mark.parametrize(("heads", "necks"), [("per-domain", 2), ("growing", 1)])
def test_heads_grow_and_a_fresh_model_loads_them(heads, necks):
    model, fresh = (tiny_model(heads=heads, seed=seed) for seed in (0, 1))
    model.heads.grow(3)
    model.heads.grow(4)
    assert model(IMAGES).shape == model.eval()(IMAGES).shape == (2, 7)
    assert len(model.heads.necks) == necks
    assert not any(neck.bias.requires_grad for neck in model.heads.necks)
    fresh.load_state_dict(model.state_dict())
    assert torch.equal(fresh.eval().embed(IMAGES), model.outputs(IMAGES).embedding)


def test_gem_pooling_by_hand():
    model = lp.create_model(torch.nn.Identity(), pooling="gem")
    pooled = model.outputs(torch.tensor([1.0, 2.0]).expand(1, 3, 1, 2)).pooled
    assert pooled[0, 0].item() == pytest.approx(4.5 ** (1 / 3))


def test_last_stride_matches_torchreids_own():
    resnet = torchreid_models.resnet
    theirs = resnet.ResNet(1, "softmax", resnet.Bottleneck, [3, 4, 6, 3], last_stride=1).eval()
    torch.save(theirs.state_dict(), "weights.pth")
    ours = lp.create_model("resnet50", weights="weights.pth", last_stride=1).eval()
    assert torch.equal(ours.backbone(IMAGES), theirs.featuremaps(IMAGES))


def test_the_aka_recipe_drops_only_the_stems_relu():
    backbone = lp.create_model(recipe="aka", weights="none").backbone
    assert isinstance(backbone.relu, torch.nn.Identity)
    assert backbone(IMAGES).shape == (2, 2048, 4, 2)
    assert backbone(IMAGES).min() == 0


def test_unit_filters_change_the_filters_and_not_the_outputs():
    torch.manual_seed(0)
    state = resnet18_state()
    state["conv1.weight"] *= 20
    for name, tensor in state.items():
        if name.endswith(("running_mean", "running_var")):
            tensor.uniform_(0.5, 2)
    state["bn1.running_var"][0] = 0  # As in real weights. Only epsilon is left there.
    state["bn1.weight"][0] = 0.003
    save_file(state, "long.safetensors")
    plain, scaled = (
        lp.create_model("resnet18", weights="long.safetensors", unit_filters=unit).backbone.eval()
        for unit in (False, True)
    )
    lengths = [w.flatten(1).norm(dim=1).mean().item() for w in scaled.parameters() if w.ndim == 4]
    assert lengths == pytest.approx([1] * 20, abs=1e-5)
    assert (scaled(IMAGES) - plain(IMAGES)).norm() < 1e-4 * plain(IMAGES).norm()
    with pytest.raises(lp.UserError, match="For osnet_x0_25, set it to false"):
        lp.create_model("osnet_x0_25", weights="none", unit_filters=True)


def test_a_torchreid_checkpoint_with_another_head_loads():
    state = resnet18_state()
    wrapped = {f"module.{name}": value for name, value in state.items()}
    torch.save({"state_dict": wrapped, "rank1": np.float32(0.9)}, "model.pth.tar")
    loaded = lp.create_model("resnet18", weights="model.pth.tar").backbone
    assert torch.equal(loaded.layer4[1].conv2.weight, state["layer4.1.conv2.weight"])


def test_weights_that_do_not_fit_are_an_error():
    state = resnet18_state()
    save_file({"conv1.weight": state["conv1.weight"]}, "one.safetensors")
    with pytest.raises(lp.UserError, match=r"do not fit.*missing"):
        lp.create_model("resnet18", weights="one.safetensors")
    torch.save(lp.create_model("resnet34", weights="none").backbone.state_dict(), "deeper.pt")
    with pytest.raises(lp.UserError, match="left over"):
        lp.create_model("resnet18", weights="deeper.pt")
    with pytest.raises(lp.UserError, match="No ImageNet weights are known"):
        lp.create_model("osnet_x0_25")
    with pytest.raises(lp.UserError, match="no file"):
        lp.create_model("resnet18", weights="folder/absent.pth")


def test_a_pickle_that_runs_code_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"conv1.weight": Payload()}, "bad.pt")
    with pytest.raises(lp.UserError, match="would run code"):
        lp.create_model("resnet18", weights="bad.pt")
    assert not (tmp_path / "ran").exists()


def test_cached_weights_need_no_network_and_a_silent_hub_gives_advice(hub, monkeypatch):
    state = resnet18_state()
    hub.commit("timm/resnet18.a1_in1k", {"model.safetensors": save(state)})
    lp.create_model("resnet18", recipe="aka", last_stride=2)
    hub.silent.set()
    hub.new_process()
    monkeypatch.setattr("lreid_plugins.models.hub.PATIENCE", 0.05)
    cached = lp.create_model("resnet18", recipe="aka", last_stride=2)
    assert torch.equal(cached.backbone.conv1.weight, state["conv1.weight"])
    with pytest.raises(lp.UserError, match=r"huggingface.co/timm/resnet18.*\n.*model.weights=FILE"):
        lp.create_model("resnet18")


def test_the_start_depends_on_the_seed_alone():
    first, again, other = (tiny_model(seed=seed) for seed in (1, 1, 2))
    assert weights_digest(first) == weights_digest(again) != weights_digest(other)


@pytest.mark.parametrize(
    "prefix", ["backbone.", "base.", "model.", "_orig_mod.", "module.backbone._orig_mod."]
)
def test_a_backbone_inside_someones_model_loads(prefix):
    state = resnet18_state()
    neck = {} if prefix == "_orig_mod." else {"neck.weight": torch.ones(512)}
    torch.save({prefix + name: value for name, value in state.items()} | neck, "theirs.pth")
    loaded = lp.create_model("resnet18", weights="theirs.pth").backbone
    assert torch.equal(loaded.layer4[1].conv2.weight, state["layer4.1.conv2.weight"])


def test_a_checkpoint_from_python_2_loads(tmp_path):
    class Python2(pickle._Pickler):
        """It wrote a NumPy scalar's bytes as a plain string."""

        dispatch = pickle._Pickler.dispatch | {
            bytes: lambda self, raw: self.write(pickle.SHORT_BINSTRING + bytes([len(raw)]) + raw)
        }

    state, old = resnet18_state(), ModuleType("old")
    old.Pickler, old.dump = Python2, pickle.dump
    content = {"state_dict": state, "rank1": np.float64(0.9), "epoch": np.int64(200)}
    torch.save(content, "old.pth", pickle_module=old, _use_new_zipfile_serialization=False)
    saved = (tmp_path / "old.pth").read_bytes()
    assert b"U\x08" + np.float64(0.9).tobytes() in saved
    (tmp_path / "old.pth").write_bytes(saved.replace(b"numpy._core", b"numpy.core"))
    loaded = lp.create_model("resnet18", weights="old.pth").backbone
    assert torch.equal(loaded.conv1.weight, state["conv1.weight"])


def test_a_run_or_one_of_its_steps_gives_the_starting_weights(finished, tiny):
    for step, source in ((2, finished.folder), (1, finished.folder / "checkpoints/step-1.pt")):
        wanted = weights_digest(lp.Embedder(finished.folder, step).module.network.backbone)
        assert weights_digest(tiny_model(weights=str(source)).backbone) == wanted
    settings = tiny["settings"] | {"model.weights": str(finished.folder)}
    untrained = lp.Embedder(lp.run("sft", **tiny | {"settings": settings}).folder, 0)
    trained = lp.Embedder(finished.folder)
    assert len({weights_digest(e.module.network.backbone) for e in (untrained, trained)}) == 1
