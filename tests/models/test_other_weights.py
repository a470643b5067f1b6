"""Other people's weights give their own features, or are refused with the cause."""

import json
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save, save_file
from timm.layers import resample_abs_pos_embed

import lreid_plugins as lp
from lreid_plugins.config.layers import build_settings
from lreid_plugins.models.factory import find_backbone
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.store import migrate
from tests.helpers import tiny_model

CLIP = "timm/vit_base_patch16_clip_224"


@pytest.mark.parametrize(
    ("backbone", "weights", "is_quick"),
    [
        (f"{CLIP}.openai", "imagenet", True),
        (f"{CLIP}.openai", "mine.safetensors", True),
        (CLIP, f"{CLIP}.openai", True),
        (f"{CLIP}.laion2b", "imagenet", False),
        (f"{CLIP}.openai_ft_in1k", "imagenet", False),
    ],
)
def test_openais_clip_gets_its_activation(backbone, weights, is_quick):
    settings = build_settings({"model.backbone": backbone, "model.weights": weights})
    spec = find_backbone(Registry(), settings.model)
    with torch.device("meta"):
        activation = timm.create_model(spec.name.removeprefix("timm/")).blocks[0].mlp.act
    assert ("Quick" in type(activation).__name__) == is_quick
    assert spec.imagenet == (weights if "/" in weights else backbone)


def test_a_hub_that_answers_gives_its_own_cause_or_open_clips_file(hub):
    with pytest.raises(lp.UserError, match="spelling"):
        lp.create_model("timm/test_vit")
    theirs = timm.create_model("test_vit")
    hub.commit(
        "timm/test_vit.r160_in1k", {"open_clip_model.safetensors": save(theirs.state_dict())}
    )
    hub.refusal = "GatedRepo"
    with pytest.raises(lp.UserError, match="is gated"):
        lp.create_model("timm/test_vit")
    hub.refusal = None
    assert torch.equal(
        lp.create_model("timm/test_vit").backbone.network.cls_token, theirs.cls_token
    )


def test_a_new_commit_is_taken_a_named_one_is_kept_and_a_run_records_it(hub, tiny):
    states = [tiny_model(seed=seed).backbone.state_dict() for seed in (1, 2)]

    def loaded(source):
        return tiny_model(weights=source).backbone.state_dict()["0.weight"]

    first = hub.commit("team/net", {"model.safetensors": save(states[0])})
    assert torch.equal(loaded("team/net"), states[0]["0.weight"])
    second = hub.commit("team/net", {"model.safetensors": save(states[1])})
    assert torch.equal(loaded("hf-hub:team/net"), states[1]["0.weight"])
    assert torch.equal(loaded(f"team/net@{first}"), states[0]["0.weight"])
    with pytest.raises(lp.UserError, match="no such revision"):
        loaded("team/net@v9")
    run = lp.run("sft", **tiny | {"settings": tiny["settings"] | {"model.weights": "team/net"}})
    assert run.setup["hub_weights"] == f"team/net@{second}"
    hub.silent.set()
    hub.new_process()
    assert torch.equal(loaded("team/net"), states[1]["0.weight"])


def test_a_hubs_own_normalisation_is_used_or_refused(hub):
    theirs = timm.create_model("test_resnet", num_classes=0).eval()
    config = json.dumps({"pretrained_cfg": {"mean": [0.1] * 3, "std": [0.9] * 3}}).encode()
    hub.commit("team/a", {"model.safetensors": save(theirs.state_dict()), "config.json": config})
    pixels = torch.randint(256, (2, 3, 128, 64), dtype=torch.uint8)
    found = lp.create_model("timm/test_resnet", weights="team/a").eval().outputs(pixels).pooled
    torch.testing.assert_close(found, theirs((pixels / 255 - 0.1) / 0.9), atol=1e-4, rtol=1e-3)
    state = save(tiny_model().backbone.state_dict())
    hub.commit("team/b", {"model.safetensors": state, "config.json": config})
    with pytest.raises(lp.UserError, match="only timm's backbones"):
        tiny_model(weights="team/b")


def test_a_register_is_no_class_token():
    how = {"backbone": "timm/vit_wee_patch16_reg1_gap_256", "weights": "none"}
    with pytest.raises(lp.UserError, match="no class token"):
        lp.create_model(**how, pooling="token")
    assert lp.StageDescriptor(lp.create_model(**how), token=True).token_width == 0
    stored = migrate.network(how | {"pooling": "token"})
    assert lp.StageDescriptor(lp.create_model(**stored), token=True).token_width == 256


def test_a_file_that_holds_no_weights_is_told_by_what_it_is():
    torch.jit.save(torch.jit.script(torch.nn.Linear(1, 1)), "ViT-B-16.pt")
    Path("lfs.pth").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    for file, cause in (("ViT-B-16.pt", "TorchScript"), ("lfs.pth", "git lfs pull")):
        with pytest.raises(lp.UserError, match=cause):
            tiny_model(weights=file)
    with pytest.raises(lp.UserError, match="is not a run"):
        lp.Embedder("myruns/größe")
    with pytest.raises(lp.UserError, match="Apple's GPU"):
        lp.run("sft", device="mps")


def test_the_offline_advice_keeps_the_tag_and_a_file_without_one_is_refused(hub, monkeypatch):
    hub.silent.set()
    monkeypatch.setattr("lreid_plugins.models.hub.PATIENCE", 0.05)
    name = "vit_small_patch16_224"
    with pytest.raises(lp.UserError, match=f"model.backbone=timm/{name}.dino"):
        lp.create_model(f"timm/{name}", weights=f"timm/{name}.dino")
    save_file(timm.create_model(name).state_dict(), "dino.safetensors")
    with pytest.raises(lp.UserError, match="how its images were normalised"):
        lp.create_model(f"timm/{name}", weights="dino.safetensors")
    model = lp.create_model(f"timm/{name}.dino", weights="dino.safetensors")
    assert model.backbone.scale.flatten().tolist() == [1, 1, 1]


def test_patches_must_fill_the_image():
    with pytest.raises(lp.UserError, match=r"data\.image_size=126x70"):
        lp.create_model("timm/vit_small_patch14_dinov2", weights="none")


def test_a_vit_that_was_trained_on_tall_images_is_resized():
    state = timm.create_model("test_vit", img_size=(128, 64), num_classes=0).state_dict()
    theirs = {f"base.{k}": v for k, v in state.items()} | {"base.fc.weight": torch.ones(9, 64)}
    torch.save(theirs, "tall.pth")
    found = lp.create_model("timm/test_vit", weights="tall.pth", image_size="64x32")
    expected = resample_abs_pos_embed(state["pos_embed"], [4, 2], [8, 4])
    assert torch.equal(found.backbone.network.pos_embed, expected)

    torch.save(theirs | {"base.pos_embed": torch.ones(1, 211, 64)}, "overlapping.pth")
    with pytest.raises(lp.UserError, match="overlapping patches"):
        lp.create_model("timm/test_vit", weights="overlapping.pth")


def saved(prefix, more=(), backbone="resnet18"):
    state = lp.create_model(backbone, weights="none", seed=5).backbone.state_dict()
    torch.save(
        {prefix + k: v for k, v in state.items()} | dict.fromkeys(more, torch.ones(2)), "w.pth"
    )
    return state


@pytest.mark.parametrize(
    ("backbone", "prefix", "neck", "flags"),
    [
        ("resnet18", "base.", "bottleneck.weight", {"last_stride": 1, "stem_relu": False}),
        (
            "resnet18",
            "backbone.",
            "heads.bottleneck.0.weight",
            {"last_stride": 1, "stem_pool": "ceil"},
        ),
        ("resnet50_ibn_a", "base.", "bottleneck.weight", {"last_stride": 1}),
    ],
)
def test_a_stride_and_stem_that_weights_need_are_asked_for(backbone, prefix, neck, flags):
    saved(prefix, [neck], backbone)
    advice = " ".join(f"--set model.{name}={str(value).lower()}" for name, value in flags.items())
    with pytest.raises(lp.UserError, match=f"Pass {advice},"):
        lp.create_model(backbone, weights="w.pth")
    model = lp.create_model(backbone, weights="w.pth", **flags)
    assert model.feature_map_shape()[1:] == (8, 4)


def test_any_one_prefix_is_seen_through_and_two_networks_are_refused():
    state = saved("net.encoder.", ["net.head.weight"])
    found = lp.create_model("resnet18", weights="w.pth").backbone
    assert torch.equal(found.conv1.weight, state["conv1.weight"])
    Path("w.pth").unlink()
    saved("student.", [f"teacher.{name}" for name in state])
    with pytest.raises(lp.UserError, match=r"student\. and teacher\."):
        lp.create_model("resnet18", weights="w.pth")
