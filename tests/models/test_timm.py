import numpy as np
import onnxruntime
import pytest
import timm
import torch
from safetensors.torch import save_file

import lreid_plugins as lp
from lreid_plugins.testing import check_strategy
from lreid_plugins.training.route import resolve_settings
from tests.helpers import bench, scores

pytestmark = pytest.mark.slow

PIXELS = torch.randint(256, (2, 3, 64, 32), dtype=torch.uint8, generator=torch.manual_seed(0))


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_each_family_trains_resumes_and_exports(tiny, name):
    extra = {"model.backbone": f"timm/{name}", "data.image_size": "64x32", "model.drop_path": 0.1}
    tiny = tiny | {"settings": tiny["settings"] | extra}
    whole = lp.run("lwf", **tiny)
    with pytest.raises(lp.Interrupted):
        lp.run("lwf", **tiny, output="stopped", max_time=0)
    assert scores(lp.resume("stopped")) == scores(whole)
    assert bench("export", "stopped", "--onnx=model.onnx", "--for=torch").exit_code == 0
    (found,) = onnxruntime.InferenceSession("model.onnx").run(
        None, {"images": lp.normalise(PIXELS).numpy()}
    )
    np.testing.assert_allclose(found, lp.Embedder(whole.folder)(PIXELS), atol=1e-3)


@torch.no_grad()
def test_a_vit_gets_its_own_normalisation_and_gives_its_patch_tokens_as_the_map():
    save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    theirs = timm.create_model(
        "test_vit",
        pretrained=True,
        pretrained_cfg_overlay={"file": "vit.safetensors"},
        img_size=(64, 32),
    ).eval()
    ours = lp.create_model(
        "timm/test_vit", weights="vit.safetensors", image_size="64x32", pooling="token"
    ).eval()
    tokens, output = theirs.forward_features((PIXELS / 255 - 0.5) / 0.5), ours.outputs(PIXELS)
    assert output.feature_map.shape == (2, 64, 4, 2)
    torch.testing.assert_close(output.feature_map[:, :, 3, 0], tokens[:, 1 + 6], atol=1e-4, rtol=0)
    torch.testing.assert_close(output.pooled, tokens[:, 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["spd", "patchkd", "dkp"])
def test_methods_that_use_the_map_work_on_a_vit(method):
    assert check_strategy(method, {"model.backbone": "timm/test_vit", "model.pooling": "token"})


def test_the_vit_recipe_tests_on_the_class_token_before_the_neck():
    model = lp.create_model("timm/test_vit", recipe="vit", weights="none", image_size="64x32")
    model.heads.grow(3)
    model.outputs(PIXELS)
    assert torch.equal(model.eval().embed(PIXELS), model.outputs(PIXELS).pooled)
    assert not torch.equal(model.embed(PIXELS), model.outputs(PIXELS).embedding)


def test_mistakes_get_their_cause():
    with pytest.raises(lp.UserError, match="Did you mean timm/convnext_tiny"):
        lp.create_model("timm/convnxt_tiny")
    with pytest.raises(lp.UserError, match="no class token"):
        lp.create_model("timm/test_resnet", weights="none", pooling="token")
    with pytest.raises(lp.UserError, match="applies to timm's models"):
        lp.create_model("resnet18", weights="none", drop_path=0.1)
    save_file(timm.create_model("test_resnet").state_dict(), "other.safetensors")
    with pytest.raises(lp.UserError, match="do not fit"):
        lp.create_model("timm/test_vit", weights="other.safetensors")


@pytest.mark.parametrize(
    ("recipe", "asked", "weights"),
    [
        ("compact", {"model.backbone": "resnet50"}, "imagenet"),
        ("compact", {"model.backbone": "ResNet18"}, "timm/resnet18.tv_in1k"),
        ("compact", {"model.backbone": "resnet50", "model.weights": "mine.pt"}, "mine.pt"),
        ("demo", {"model.backbone": "resnet50"}, "none"),
    ],
)
def test_a_recipes_weights_do_not_follow_onto_another_backbone(recipe, asked, weights):
    assert resolve_settings(recipe, asked).model.weights == weights
