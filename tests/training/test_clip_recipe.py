"""The recipe `clip` and PAD's config, against what their authors' code does."""

from collections import Counter

import pytest
import torch
from PIL import Image
from timm.data.random_erasing import RandomErasing

import lreid_plugins as lp
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.request import read_config
from lreid_plugins.data.loading.augment import MEAN, STD, augment
from lreid_plugins.data.loading.sampler import IdentitySampler
from lreid_plugins.training.route import resolve_settings
from lreid_plugins.training.schedule import rate_and_momentum
from tests.helpers import REPOSITORY, TINY

CLIP = resolve_settings("clip", None)
PAD = resolve_settings("clip", read_config(REPOSITORY / "benchmarks/papers/pad.toml").file_settings)


@pytest.mark.parametrize(
    ("settings", "domain", "name", "drops"),
    [
        (CLIP, 0, "market1501", (30, 50)),
        (PAD, 0, "dukemtmcreid", (18, 26)),
        (PAD, 2, "market1501", (14, 22)),
    ],
)
def test_the_schedule_is_stepped_before_each_epoch(settings, domain, name, drops):
    train = settings.train
    train = train.model_copy(update={"milestones": train.milestones_at(domain, name)})
    for epoch in range(1, train.epochs_at(domain) + 1):
        expected = 5e-6 * min(1, 0.1 + 0.09 * epoch) * 0.1 ** sum(epoch >= d for d in drops)
        rate, _ = rate_and_momentum(train, "model", domain, epoch - 1, 0, 1)
        assert rate == pytest.approx(expected)


def test_erasing_is_distributed_as_timms():
    settings = CLIP.augment.model_copy(update={"pad": 0, "erase": 1.0})
    grey = torch.full((600, 3, 64, 32), 127.5)
    pixels = augment(grey, settings) * torch.tensor(STD)[:, None, None]
    ours = (pixels + torch.tensor(MEAN)[:, None, None] - 0.5) / 0.5
    eraser = RandomErasing(1.0, mode="pixel", device="cpu")
    theirs = torch.stack([eraser(torch.zeros(3, 64, 32)) for _ in range(600)])

    def measures(images):
        erased = images.abs().amax(1) > 1e-4
        noise = images.permute(0, 2, 3, 1)[erased]
        area, height = erased.float().mean((1, 2)), erased.any(2).float().mean()
        return torch.stack([area.mean(), area.max(), height, noise.mean(), noise.std()])

    torch.testing.assert_close(measures(ours), measures(theirs), atol=0.03, rtol=0)


def test_each_image_comes_about_once_in_a_round_and_any_batch_can_be_drawn_first():
    sizes = [4, 8, 12, 3] * 20
    labels = [person for person, size in enumerate(sizes) for _ in range(size)]
    train = build_settings({"train": {"sampler": "images", "identities_per_batch": 4}}).train
    sampler = IdentitySampler(labels, train, "key")
    batches = [sampler.batch(iteration) for iteration in range(700)]
    assert all(sorted(Counter(labels[i] for i in b).values()) == [4] * 4 for b in batches)
    early = [image for batch in batches[:30] for image in batch if sizes[labels[image]] >= 4]
    assert len(set(early)) == len(early)
    drawn = Counter(sizes[labels[image]] for batch in batches for image in batch)
    assert drawn[12] / drawn[4] == pytest.approx(3, abs=0.3)
    assert IdentitySampler(labels, train, "key").batch(555) == batches[555]


def test_bilinear_test_images_reach_scoring_and_the_exported_model(tiny, sites):
    assert CLIP.data.test_resize == "bilinear"
    run = lp.run("sft", **tiny | {"settings": TINY | {"data.test_resize": "bilinear"}})
    lp.export(run.folder, folder="model")
    model, crop = lp.Embedder("model"), next((sites / "campus").rglob("*.png"))
    assert torch.equal(model(crop), model(Image.open(crop).resize((16, 32), Image.BILINEAR)))
    (scored,) = lp.evaluate(run.folder, "campus")
    assert scored.models[0].scores["mAP"] == pytest.approx(run.matrix.score(2, "campus"))
