"""CLIP's two towers, against open_clip's own model with the same random weights."""

from copy import deepcopy
from pathlib import Path

import open_clip
import pytest
import torch
from safetensors.torch import save_file

import lreid_plugins as lp
from lreid_plugins.models.clip import MINI
from tests.helpers import tiny_clip

PIXELS = torch.randint(
    256, (3, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
)


@pytest.fixture
def theirs():
    vision = {"image_size": 32, "patch_size": 8, "width": 32, "layers": 6, "head_width": 16}
    clip = open_clip.CLIP(MINI.shared_width, vision, MINI.text, quick_gelu=True).eval()
    clip.half().float()  # As OpenAI released it.
    save_file(clip.state_dict(), "clip.safetensors")
    return clip


def ours(**settings):
    return lp.create_model(
        "clip-mini",
        recipe="demo",
        image_size="32x32",
        pooling="token",
        weights="clip.safetensors",
        **settings,
    ).eval()


@pytest.mark.parametrize("normalisation", ["as-trained", "half"])
def test_the_token_ends_with_clips_image_feature(theirs, normalisation):
    given = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
    mean, std = torch.tensor(given)[..., None, None] if normalisation != "half" else (0.5, 0.5)
    expected = theirs.encode_image((PIXELS / 255 - mean) / std)
    model = ours(normalisation=normalisation)
    output = model.outputs(PIXELS)
    torch.testing.assert_close(output.pooled[:, 32:], expected, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(
        model.backbone.network.norm(output.block_tokens[-1]), output.token[:, :32]
    )
    assert [stage.shape[1] for stage in output.stages] == [32, 32, 32, 48]
    torch.testing.assert_close(model.outputs(PIXELS, 3).stages, output.stages[:3])


def test_texts_and_learned_words_give_clips_text_features(theirs):
    tower, texts = lp.TextTower(ours()), ["a red coat and a hat.", "a blue bag"]
    expected = theirs.encode_text(open_clip.tokenize(texts))
    torch.testing.assert_close(tower(texts), expected, atol=1e-5, rtol=1e-4)
    words = theirs.token_embedding(open_clip.tokenize(["blue bag"])[:, 1:3])
    torch.testing.assert_close(tower.with_words("a X X", words), expected[1:], atol=1e-5, rtol=1e-4)
    with pytest.raises(lp.UserError, match="one X for each word"):
        tower.with_words("a X", words)


def test_another_backbone_has_no_text_tower():
    with pytest.raises(lp.UserError, match="--recipe clip"):
        lp.run("pad")


def test_a_growing_part_loads_more_modules_and_fewer():
    first, second = (lp.Growing(lambda: torch.nn.Linear(2, 2)) for _ in range(2))
    empty = first.state_dict()
    for _ in range(11):
        first.grow()
    assert [layer.weight.requires_grad for layer in first[-2:]] == [False, True]
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(second.state_dict(), first.state_dict())
    second.load_state_dict(empty)
    assert len(second) == 0


def test_each_image_gets_the_slots_with_the_nearest_keys():
    prompts = lp.BlockPrompts(width=2, shared=1, slots=2, length=1, chosen=1)
    prompts.pool.grow()
    slots = prompts.pool[0]
    slots.keys.copy_(torch.tensor([[9.0, 9.0], [0.0, 0.1]]))  # The longer key is not the nearer.
    found = prompts(torch.tensor([[[0.2, 1.0], [0.0, 1.0]], [[1.0, 0.0], [1.0, 1.0]]]))
    assert torch.equal(found[:, 0], prompts.shared.expand(2, 2))
    assert torch.equal(found[:, 1], slots.tokens[[1, 0], 0])


def test_prompts_go_through_one_block_only():
    model, tokens = tiny_clip().eval(), torch.randn(2, 9, 32)
    plain = deepcopy(lp.Backbone.of(model.backbone).blocks()[0])
    lp.BlockPrompts.install(model, shared=2, slots=3, length=2, chosen=2)
    block = deepcopy(lp.Backbone.of(model.backbone).blocks()[0])  # A copy uses its own prompts.
    block.prompts.pool.grow()
    longer = plain(torch.cat([tokens, block.prompts(tokens)], 1))
    assert longer.shape[1] == 9 + 2 + 4
    torch.testing.assert_close(block(tokens), longer[:, :9])


def test_weights_that_were_trained_with_gelu_get_it_or_are_refused(hub):
    vision = {"image_size": 32, "patch_size": 8, "width": 32, "layers": 6, "head_width": 16}
    theirs = open_clip.CLIP(MINI.shared_width, vision, MINI.text).eval()
    save_file(theirs.state_dict(), "clip.safetensors")
    files = {"open_clip_model.safetensors": Path("clip.safetensors").read_bytes()}
    hub.commit("team/CLIP-own", files | {"open_clip_config.json": b'{"model_cfg": {}}'})
    for weights in ("clip.safetensors", "team/CLIP-own"):
        with pytest.raises(lp.UserError, match=r"model\.clip_activation=gelu"):
            lp.create_model("clip-mini", recipe="demo", image_size="32x32", weights=weights)
    model = ours(clip_activation="gelu", normalisation="half").eval()
    expected = theirs.encode_image(PIXELS / 127.5 - 1)
    torch.testing.assert_close(model.outputs(PIXELS).token[:, 32:], expected, atol=1e-5, rtol=1e-4)
    expected = theirs.encode_text(open_clip.tokenize(["a bag"]))
    torch.testing.assert_close(lp.TextTower(model)(["a bag"]), expected, atol=1e-5, rtol=1e-4)


def test_a_checkpoint_of_clip_reid_loads_with_its_tall_positions():
    vision = {"image_size": (32, 16), "patch_size": 8, "width": 32, "layers": 6, "head_width": 16}
    tower = open_clip.CLIP(MINI.shared_width, vision, MINI.text, quick_gelu=True).visual.eval()
    state = tower.state_dict(prefix="image_encoder.") | {"classifier.weight": torch.ones(5, 32)}
    torch.save(state, "ViT-B-16_60.pth")
    how = {"recipe": "demo", "pooling": "token", "weights": "ViT-B-16_60.pth"}
    with pytest.raises(lp.UserError, match=r"model\.normalisation=half"):
        lp.create_model("clip-mini", image_size="32x16", **how)
    model = lp.create_model("clip-mini", image_size="32x16", normalisation="half", **how).eval()
    pixels = PIXELS[..., :16]
    found = model.outputs(pixels).token[:, 32:]
    torch.testing.assert_close(found, tower(pixels / 127.5 - 1), atol=1e-5, rtol=1e-4)
    assert lp.create_model("clip-mini", image_size="64x32", normalisation="half", **how)


def positions_at(image_size, weights="clip.safetensors", **settings):
    how = {"recipe": "demo", "image_size": image_size, "weights": weights}
    return lp.create_model("clip-mini", **how, **settings).backbone.network.pos_embed[0]


def test_cropped_positions_are_the_middle_of_the_trained_ones(theirs):
    trained = theirs.visual.positional_embedding  # The class token's, and then four rows of four.
    assert torch.equal(positions_at("16x16", positions="cropped"), trained[[0, 6, 7, 10, 11]])
    assert torch.equal(positions_at("24x16", positions="cropped"), trained[[0, 2, 3, 6, 7, 10, 11]])
    assert torch.equal(positions_at("32x32", positions="cropped"), trained)
    assert not torch.equal(positions_at("16x16"), trained[[0, 6, 7, 10, 11]])


def test_a_side_that_is_longer_than_the_trained_one_is_still_resized(theirs):
    middle_columns = positions_at("48x32")[1:].unflatten(0, (6, 4))[:, 1:3]
    cropped = positions_at("48x16", positions="cropped")[1:].unflatten(0, (6, 2))
    torch.testing.assert_close(cropped, middle_columns)


def test_positions_that_were_trained_on_people_are_never_cropped():
    tall = lp.create_model("clip-mini", recipe="demo", image_size="64x32")
    save_file(tall.backbone.state_dict(), "tall.safetensors")
    resized = positions_at("32x16", "tall.safetensors")
    assert torch.equal(positions_at("32x16", "tall.safetensors", positions="cropped"), resized)
