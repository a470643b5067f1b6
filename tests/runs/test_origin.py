"""A run or an exported model as `model.weights` gives the network that was trained."""

import pytest
import timm
import torch
from timm.layers import resample_abs_pos_embed

import lreid_plugins as lp
from lreid_plugins.store.folder import RunFolder
from tests.helpers import TINY

SMALL = {"embed_dim": 16, "depth": 4, "num_heads": 2}
CLIP = "timm/vit_base_patch16_clip_224"
QUICK_CLIP = "timm/vit_base_patch16_clip_quickgelu_224.openai"


def trained(tiny, settings):
    one_step = {"domains": tiny["domains"][:1], "unseen": [], "output": "first"}
    brief = TINY | {"train.epochs": 1, "train.steps_per_epoch": 1}
    return lp.run("sft", **tiny | one_step | {"settings": brief | settings}).folder


def started_from(run, backbone, **settings):
    return lp.create_model(backbone, recipe="demo", weights=str(run), **settings).backbone


@pytest.mark.parametrize(
    ("before", "old_grid", "after", "new_grid"),
    [
        ("64x16", [8, 2], "48x16", [6, 2]),  # As many patches as a square has.
        ("32x24", [4, 3], "32x16", [4, 2]),  # As many as six rows of two.
        ("32x16", [4, 2], "16x32", [2, 4]),  # As many as afterwards.
        ("40x24", [5, 3], "32x16", [4, 2]),  # As many as no usual shape has.
        ("32x24", [4, 3], "32x24", [4, 3]),
    ],
)
def test_positions_are_resized_from_the_grid_of_the_run(tiny, before, old_grid, after, new_grid):
    run = trained(tiny, {"model.backbone": "clip-mini", "data.image_size": before})
    saved = torch.load(RunFolder(run).model(1), weights_only=True)["model"]
    expected = resample_abs_pos_embed(saved["backbone.network.pos_embed"], new_grid, old_grid)
    backbone = started_from(run, "clip-mini", image_size=after)
    assert torch.equal(backbone.network.pos_embed, expected)


def test_an_exported_models_stride_is_asked_for_also_from_a_hub(tiny, hub):
    run = trained(tiny, {"model.backbone": "resnet18", "model.last_stride": 1})
    lp.export(run, folder="exported")
    hub.commit("lab/model", "exported")
    images = torch.randn(2, 3, 32, 16)
    expected = lp.Embedder(run).module.feature.model.backbone(images)
    for source in (run, "exported/model.safetensors", "lab/model"):
        with pytest.raises(lp.UserError, match=r"--set model\.last_stride=1"):
            started_from(source, "resnet18")
        found = started_from(source, "resnet18", last_stride=1).eval()(images)
        torch.testing.assert_close(found, expected)


def test_an_exported_vit_keeps_its_grid(tiny):
    run = trained(tiny, {"model.backbone": "clip-mini", "data.image_size": "32x24"})
    lp.export(run, folder="exported")
    of_run, of_export = (
        started_from(source, "clip-mini", image_size="32x16").network.pos_embed
        for source in (run, "exported/model.safetensors")
    )
    assert torch.equal(of_export, of_run)


def test_clips_activation_is_asked_for(tiny):
    run = trained(tiny, {"model.backbone": "clip-mini", "model.clip_activation": "gelu"})
    with pytest.raises(lp.UserError, match=r"--set model\.clip_activation=gelu"):
        started_from(run, "clip-mini", image_size="32x16")
    assert started_from(run, "clip-mini", image_size="32x16", clip_activation="gelu")


def test_timms_twin_with_another_activation_is_refused(tiny, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **how: create(name, **how | SMALL))
    run = trained(tiny, {"model.backbone": QUICK_CLIP})
    with pytest.raises(lp.UserError, match=f"--set model.backbone={QUICK_CLIP}"):
        started_from(run, CLIP, image_size="32x16")
    for same in (QUICK_CLIP, f"{CLIP}.openai"):
        activation = started_from(run, same, image_size="32x16").network.blocks[0].mlp.act
        assert "Quick" in type(activation).__name__
