from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from avalanche.core import SupervisedPlugin
from hypothesis import given
from hypothesis import strategies as st

import lreid_plugins as lp
from lreid_plugins.compute.devices import best_precision, name_device
from lreid_plugins.config.settings import TrainSettings
from lreid_plugins.data.loading.sampler import IdentitySampler
from lreid_plugins.runs.plan import Planner, registry_for
from lreid_plugins.runs.request import make_request
from lreid_plugins.training.route import resolve_settings
from tests.helpers import REPOSITORY, tiny_benchmark, tiny_model, tiny_trainer


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7), min_size=2, max_size=4))
def test_the_camera_sampler_pairs_an_image_with_other_cameras(people):
    labels = [person for person, own in enumerate(people) for _ in own]
    cameras = [camera for own in people for camera in own]
    settings = TrainSettings(identities_per_batch=2, sampler="cameras")
    batch = IdentitySampler(labels, settings, 0, cameras=cameras).batch(3)
    for first, *rest in (batch[:4], batch[4:]):
        own = [index for index, label in enumerate(labels) if label == labels[first]]
        elsewhere = [index for index in own if cameras[index] != cameras[first]]
        candidates = elsewhere or [index for index in own if index != first] or own
        assert set(rest) <= set(candidates)
        assert len(set(rest)) == 3 or len(candidates) < 3


def test_the_trainer_gives_the_sampler_the_domains_cameras():
    trainer, watcher = tiny_trainer(settings={"train.sampler": "cameras"}), SupervisedPlugin()
    pairs = []
    watcher.before_training_epoch = lambda s, **_: pairs.extend(
        s.dataloader.sampler.batch(iteration) for iteration in range(20)
    )
    trainer.plugins.append(watcher)
    # It has several frames in each camera, so chance alone would pair some within one.
    domain = lp.load_domain("demo-plaza")
    experience = lp.make_benchmark([domain], image_size="32x16", train_identities=6).train_stream[0]
    trainer.train(experience)
    cameras = [experience.domain.train[index].camera for batch in pairs for index in batch]
    assert len(cameras) == 2 * 20 * 8
    assert all(a != b for a, b in zip(cameras[::2], cameras[1::2], strict=True))


@pytest.mark.parametrize("method", ["sft", "lstkc"])
def test_new_rows_start_at_the_centres_of_the_test_feature(method):
    model, watcher, started = (
        tiny_model(heads="growing"),
        SupervisedPlugin(),
        [],
    )
    watcher.before_training_exp = lambda *_, **__: started.append(
        model.heads.classifiers[-1].weight.detach().clone()
    )
    trainer = tiny_trainer(method, model=model, settings={"train.new_rows": "centres"})
    trainer.plugins.append(watcher)
    first, second = tiny_benchmark(2).train_stream
    trainer.train(first)
    images, labels, _ = zip(*second.dataset.eval(), strict=True)
    output = model.eval().outputs(torch.stack(images))
    features = output.embedding if method == "sft" else F.normalize(output.pooled)
    centres = [features[torch.tensor(labels) == label].mean(0) for label in range(6, 12)]
    trainer.train(second)
    assert started[0].abs().max() < 0.01
    torch.testing.assert_close(started[1], F.normalize(torch.stack(centres)))


def test_a_domain_may_have_its_own_milestones_and_the_first_its_own_epoch():
    settings = {
        "train.schedule": "step",
        "train.steps_per_epoch": 1,
        "train.first_steps_per_epoch": 2,
        "train.domain_milestones.demo-depot": 1,
    }
    trainer, watcher, rates = tiny_trainer(settings=settings), SupervisedPlugin(), []
    watcher.after_update = lambda s, **_: rates.append(s.optimizer.param_groups[0]["lr"])
    trainer.plugins.append(watcher)
    trainer.train(tiny_benchmark().train_stream)
    assert rates == pytest.approx([0.02] * 4 + [0.02, 0.002] + [0.02] * 2)


def test_set_epochs_hold_for_every_domain():
    train = resolve_settings("lstkc", {"train.epochs": 2, "train.steps_per_epoch": 3}).train
    assert [(train.epochs_at(i), train.epoch_length(999, i)) for i in (0, 1)] == [(2, 3)] * 2


def test_the_recipe_gives_the_published_iterations_and_stem():
    train = resolve_settings("lstkc", None).train
    sizes = [9173, 2180, 11008, 13184, 4867]
    assert [train.epoch_length(n, i) for i, n in enumerate(sizes)] == [71, 17, 86, 103, 38]
    pool = lp.create_model("resnet18", recipe="lstkc", weights="none").backbone.maxpool
    # Windows start at 0, 2 and 4. With padding they would end at 1, 3 and 5.
    assert pool(torch.arange(6.0).repeat(1, 1, 3, 1)).flatten().tolist() == [2, 4, 5]


@pytest.mark.parametrize("order", ["order1", "order2"])
def test_every_papers_config_is_valid_on_both_orders(order):
    files = sorted((REPOSITORY / "benchmarks/papers").glob("*.toml"))
    planner = Planner(registry_for([], []))
    outlines = {file.stem: planner.outline(make_request(file, benchmark=order)) for file in files}
    later = {"lstkc", "lstkc-plus", "dkp", "dask", "dkp-plus", "bi-c2r", "scatter", "keel"}
    assert {name: outline.strategy for name, outline in outlines.items()} == {
        name: name for name in ("aka", "patchkd", "krkc", "clip-reid", "pad", *later)
    }
    labelled = {name for name, o in outlines.items() if o.settings.data.cuhk03 == "labelled"}
    assert labelled == later
    precisions = {name: outline.settings.train.precision for name, outline in outlines.items()}
    auto = best_precision(name_device("auto"))
    mixed = {"patchkd": "bf16", "clip-reid": auto, "pad": auto}
    assert precisions == dict.fromkeys(outlines, "fp32") | mixed


def watched(settings, look, *methods):
    """What `look(trainer)` gives after each update on two domains."""
    trainer, watcher, seen = tiny_trainer(*methods, settings=settings), SupervisedPlugin(), []
    watcher.after_update = lambda strategy, **_: seen.append(look(strategy))
    trainer.plugins.append(watcher)
    trainer.train(tiny_benchmark(2).train_stream)
    return seen


def test_the_cosine_schedule_warms_up_and_restarts_at_each_domain():
    settings = {"train.schedule": "cosine", "train.warmup_epochs": 1, "train.lr": 1e-3}
    rates = watched(settings, lambda trainer: 1e3 * trainer.optimizer.param_groups[0]["lr"])
    assert rates == pytest.approx([0.01, 0.34, 0.67, 1, 1 - 0.998 / 4, 1 - 0.998 * 3 / 4] * 2)


def test_clipping_bounds_the_whole_gradient():
    def length(trainer):
        gradients = [p.grad for p in trainer.reid.parameters().values() if p.grad is not None]
        return torch.cat([gradient.flatten() for gradient in gradients]).norm().item()

    assert min(watched({}, length, "aka")) > 0.1
    assert watched({"train.clip": 0.1}, length, "aka") == pytest.approx([0.1] * 12, rel=1e-3)


def test_adamw_decays_a_weight_apart_from_its_gradient():
    settings = {"train.optimizer": "adamw", "train.weight_decay": 2, "train.schedule": "step"}
    # The first domain's head gets a gradient of 0 in the second, so only the decay moves it.
    lengths = watched(settings, lambda t: t.model.heads.classifiers[0].weight.norm().item())
    assert [b / a for a, b in pairwise(lengths[5:])] == pytest.approx([1 - 0.02 * 2] * 6, rel=1e-4)


@pytest.mark.parametrize("method", ["joint", "replay"])
def test_a_batch_mixes_domains_only_if_the_recipe_says_so(method):
    mixed, apart = (
        watched({"train.mix_domains": mix}, lambda t: set((t.mb_y // 6).tolist()), method)[-6:]
        for mix in (True, False)
    )
    assert {0, 1} in mixed
    assert sorted(map(tuple, map(sorted, apart)))[::5] == [(0,), (1,)]
    assert {0, 1} not in apart
