import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from avalanche.training import Naive
from PIL import Image

import lreid_plugins as lp
from lreid_plugins.models.descriptor import describe
from lreid_plugins.store.checkpoint import read_checkpoint, size_in_bytes
from lreid_plugins.strategies.scatter import gathering
from lreid_plugins.testing import check_strategy
from tests.helpers import (
    TINY,
    bench,
    scores,
    tiny_benchmark,
    tiny_domains,
    tiny_model,
    tiny_trainer,
    trained_digest,
)

pytestmark = pytest.mark.slow

PROBES = torch.randint(256, (6, 3, 32, 16), dtype=torch.uint8, generator=torch.manual_seed(0))


@torch.no_grad()
def descriptors(model, images, focus=1.5):
    parts = []
    for stage, stripes in zip(model.eval().outputs(images).stages, (8, 8, 4), strict=True):
        window = np.sin(np.linspace(0, np.pi, 2 * stage.shape[3] + 1)[1::2]) ** focus
        bands = np.array_split(stage.numpy() * window, min(stripes, stage.shape[2]), axis=2)
        means = np.concatenate([band.mean((2, 3)) for band in bands], axis=1)
        roots = np.sign(means) * np.sqrt(np.abs(means))
        parts.append(roots / np.linalg.norm(roots, axis=1, keepdims=True))
    return np.concatenate(parts, axis=1)


def data_of(experience):
    images, labels, _ = zip(*experience.dataset.eval(), strict=True)
    return torch.stack(images), np.array(labels)


def likeness(domains, probes, width, diagonal=0.9):
    """The formula in one go: the cosines among the probes."""
    weights, means, totals, withins = [], [], [], []
    for rows, labels in domains:
        around = rows - np.array([rows[labels == label].mean(0) for label in labels])
        freedom = len(rows) - len(set(labels))
        weights.append(freedom**0.5)
        means.append(rows.mean(0))
        totals.append(np.cov(rows.T))
        withins.append(around.T @ around / freedom)
    mean, total, within = (np.average(part, 0, weights) for part in (means, totals, withins))
    added = diagonal * np.diag(within) + (1 - diagonal) * np.trace(within) / len(within)
    values, vectors = np.linalg.eigh(within + np.diag(added))
    whiten = vectors / np.sqrt(values)
    spreads, directions = np.linalg.eigh(whiten.T @ total @ whiten)
    features = (probes - mean) @ whiten @ directions[:, -width:] * spreads[-width:] ** 0.25
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    return features @ features.T


@torch.no_grad()
def features_of(trainer, images=PROBES):
    return trainer.reid.embedder().eval()(images)


@pytest.mark.parametrize(("focus", "diagonal"), [(0, 0), (2, 0), (0, 0.9)])
def test_the_metric_by_its_formula_in_any_order_and_with_no_gradient_step(
    monkeypatch, focus, diagonal
):
    monkeypatch.setattr(gathering, "CHUNK", 4)  # People lie across the chunks' borders.
    domains = [*tiny_domains(2), tiny_domains(3, train=9)[2]]
    found = []
    for order in (domains, domains[::-1]):
        benchmark = lp.make_benchmark(order, image_size="32x16")
        trainer = tiny_trainer(
            lp.create_strategy("scatter", width=10, focus=focus, diagonal=diagonal)
        )
        trainer.train(benchmark.train_stream)
        found.append(features_of(trainer, probes := data_of(tiny_benchmark().test_stream[0])[0]))
    assert torch.equal(*found)
    untrained = tiny_model()
    torch.testing.assert_close(trainer.model.backbone.state_dict(), untrained.backbone.state_dict())
    data = [(descriptors(untrained, x, focus), y) for x, y in map(data_of, benchmark.train_stream)]
    expected = likeness(data, descriptors(untrained, probes, focus), 10, diagonal)
    np.testing.assert_allclose(found[0] @ found[0].T, expected, atol=1e-3)


def test_in_a_stack_it_changes_no_training_and_carries_old_statistics_across_the_drift():
    settings, benchmark = {"train.new_rows": "centres"}, tiny_benchmark(2)
    trainer = tiny_trainer(lp.create_strategy("scatter", width=8), "lstkc", settings=settings)
    (old_images, old_labels), (images, labels) = map(data_of, benchmark.train_stream)
    trainer.train(benchmark.train_stream[0])
    old, before = (descriptors(trainer.model, x) for x in (old_images, images))
    alone = trained_digest(tiny_trainer("lstkc", settings=settings), benchmark)
    assert trained_digest(trainer, benchmark) == alone
    after = descriptors(trainer.model, images)
    x, y = before - before.mean(0), after - after.mean(0)
    ridge = np.trace(x.T @ x) / x.shape[1] * np.eye(x.shape[1])
    carried = (old - before.mean(0)) @ np.linalg.solve(
        x.T @ x + ridge, x.T @ y + ridge
    ) + after.mean(0)
    expected = likeness([(carried, old_labels), (after, labels)], after, 8)
    found = features_of(trainer, images)
    np.testing.assert_allclose(found @ found.T, expected, atol=5e-3)


def test_a_purged_run_equals_one_that_never_had_the_site(tiny, sites):
    plaza, depot, night, campus = (sites / n for n in ("plaza", "depot", "night", "campus"))
    lp.run("scatter", **tiny | {"domains": [plaza, depot, night], "unseen": []}, output="run")
    never = lp.run("scatter", **tiny | {"domains": [plaza, night], "unseen": []}).folder
    assert not torch.equal(lp.Embedder("run")(PROBES), lp.Embedder(never)(PROBES))
    assert "never saw the site" in bench("purge", "run", "--domain=depot").stdout
    for step, same in ((0, 0), (1, 1), (2, 1), (3, 2)):
        assert torch.equal(lp.Embedder("run", step)(PROBES), lp.Embedder(never, same)(PROBES))
    assert sorted(file.stat().st_size > 1000 for file in Path("run/domains").iterdir()) == [0, 1, 1]
    extended = [lp.extend(run, campus).matrix for run in ("run", never)]
    assert extended[0].score(4, "campus") == extended[1].score(3, "campus")


def test_descriptors_of_another_focus_are_not_taken_for_the_same(tiny):
    runs = [lp.run(lp.create_strategy("scatter", focus=f), **tiny).folder for f in (0, 1, 2)]
    assert len({lp.Embedder(run, 0).fingerprint for run in runs}) == 3


def test_a_frozen_network_sees_each_image_once(tiny, sites, described):
    def images(part, *names):
        return sum(len(getattr(lp.load_domain(sites / name), part)) for name in names)

    def tested(*names):
        streams = lp.make_benchmark([sites / name for name in names]).test_stream
        return sum(len(experience.dataset) for experience in streams)

    run = lp.run("scatter", **tiny).folder
    assert sum(described) == images("train", "plaza", "depot") + tested("plaza", "depot", "campus")
    described.clear()
    lp.extend(run, sites / "night")
    assert sum(described) == images("train", "night") + tested("night")


def test_a_stack_resumes_stores_each_site_once_and_says_that_the_weights_remain(tiny):
    whole = lp.run("lwf+scatter", **tiny)
    for _ in range(4):
        with pytest.raises(lp.Interrupted):
            lp.run("lwf+scatter", **tiny, output="run", resume=True, max_time=0)
    stopped = shutil.copytree("run", "stopped")
    assert scores(lp.resume("run")) == scores(whole)
    for file in Path().glob("*/checkpoints/*.pt"):
        assert size_in_bytes(read_checkpoint(file)["plugins"]["scatter"]["domains"]) == 0
    for run in ("run", stopped):
        assert "weights remain" in bench("purge", run, "--domain=plaza").stdout
        assert lp.Embedder(run, 1)(PROBES).shape[1] > 256  # No site is left, and so no metric.
    assert scores(lp.resume(stopped))["steps"][1]["scores"]["depot"]["mAP"] > 0
    torch.testing.assert_close(*(lp.Embedder(run)(PROBES) for run in ("run", stopped)))


def test_a_study_does_not_give_it_a_trained_first_step(tiny):
    study = lp.compare("sft,scatter,sft+scatter", **tiny, output="study")
    assert len(list(Path("study/shared").iterdir())) == 1
    for result in study.results[1:]:
        assert scores(result) == scores(lp.run(result.strategy, **tiny))


def test_export_includes_the_metric(tiny):
    uneven_stripes = TINY | {"data.image_size": "48x16"}
    run = lp.run("scatter", **tiny | {"settings": uneven_stripes}).folder
    assert bench("export", run, "--onnx=model.onnx", "--for=torch").exit_code == 0
    images = torch.cat([PROBES, PROBES[:, :, :16]], 2)
    runtime = onnxruntime.InferenceSession("model.onnx")
    (found,) = runtime.run(None, {"images": lp.normalise(images).numpy()})
    assert found.shape == (6, 96)
    np.testing.assert_allclose(found, lp.Embedder(run)(images), atol=1e-3)


def test_it_works_in_a_stock_strategy_and_on_a_vit():
    model, ours, benchmark = (
        tiny_model(),
        tiny_trainer("scatter"),
        tiny_benchmark(2),
    )
    optimizer, plugins = torch.optim.SGD(model.parameters(), 0.1), [lp.create_strategy("scatter")]
    naive = Naive(
        model=model, optimizer=optimizer, train_epochs=0, train_mb_size=8, plugins=plugins
    )
    for strategy in (lp.adapt_strategy(naive, recipe="demo", settings=TINY), ours):
        strategy.train(benchmark.train_stream)
    assert torch.equal(features_of(naive), features_of(ours))
    assert check_strategy("scatter", {"model.backbone": "timm/test_vit"})


def test_the_descriptor_of_a_wide_network_is_bounded():
    stages = [
        torch.rand(2, channels, rows, 2) for channels, rows in ((256, 33), (500, 16), (1024, 8))
    ]
    assert describe(stages).shape == (2, 3 * 1024)


@pytest.mark.parametrize(
    ("people", "cause"),
    [("aaaa", "only one person"), ("abcd", "only one image"), ("aabb", "same features")],
)
def test_what_has_no_scatter_is_refused(people, cause):
    images = [(Image.new("RGB", (8, 16), (ord(person),) * 3), person) for person in people]
    benchmark = lp.make_benchmark(
        [lp.Domain.from_datasets("flat", train=images)], image_size="32x16"
    )
    with pytest.raises(lp.UserError, match=cause):
        tiny_trainer("scatter").train(benchmark.train_stream)
