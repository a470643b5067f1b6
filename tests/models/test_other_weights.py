"""Other people's weights give their own features, or are refused with the cause."""

from pathlib import Path
from unittest.mock import Mock

import pytest
import timm
import torch
from huggingface_hub import errors
from safetensors.torch import save_file
from timm.layers import resample_abs_pos_embed

import lreid_plugins as lp
from lreid_plugins.config.layers import build_settings
from lreid_plugins.models import hub
from lreid_plugins.models.factory import find_backbone
from lreid_plugins.plugins.registry import Registry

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


@pytest.fixture
def answering(monkeypatch):
    """Makes the hub raise what a function gives for each file's address."""
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *names: None)
    monkeypatch.setattr(hub, "hf_hub_download", lambda source, name: name)

    def install(answer):
        def metadata(url):
            if error := answer(url):
                raise error

        monkeypatch.setattr(hub, "get_hf_file_metadata", metadata)

    return install


def refusal(kind):
    return kind("no", response=Mock(headers={}))


def test_a_hub_that_answers_gives_its_own_cause_or_open_clips_file(answering):
    for kind, cause in [
        (errors.GatedRepoError, "is gated"),
        (errors.RepositoryNotFoundError, "spelling"),
    ]:
        answering(lambda url, kind=kind: refusal(kind))
        with pytest.raises(lp.UserError, match=cause):
            lp.create_model("timm/test_vit")
    theirs = timm.create_model("test_vit")
    save_file(theirs.state_dict(), "open_clip_model.safetensors")
    answering(lambda url: "open_clip" not in url and errors.EntryNotFoundError("no"))
    assert torch.equal(
        lp.create_model("timm/test_vit").backbone.network.cls_token, theirs.cls_token
    )


def test_the_offline_advice_keeps_the_tag_and_a_file_without_one_is_refused(answering):
    answering(lambda url: ConnectionError())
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
