import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
from avalanche.training import Naive
from safetensors.torch import save_file

import lreid_plugins as lp
from lreid_plugins.data.generated import SITES, generate
from lreid_plugins.strategies.keel import STRIPES_WEIGHT
from tests.helpers import (
    TINY,
    scores,
    tiny_benchmark,
    tiny_clip,
    tiny_domains,
    tiny_model,
    tiny_trainer,
    trained_digest,
)
from tests.strategies.helpers import Witness, assert_mixed, cross_entropy, weights, witnessed


def units(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def head_loss(head, whole, people):
    own = {name: tensor.double().numpy() for name, tensor in head.state_dict().items()}
    unit = units(units(whole) * whole.shape[1] ** 0.5 @ own["linear.weight"].T + own["linear.bias"])
    standard = (unit - unit.mean(0)) / np.sqrt(unit.var(0) + 1e-5)
    logits = (standard * own["neck.weight"] + own["neck.bias"]) @ own["classifier.weight"].T
    targets = 0.9 * np.eye(6)[people] + 0.1 / 6
    identity = -(targets * (logits - np.log(np.exp(logits).sum(1, keepdims=True)))).sum(1).mean()
    distances, same = np.linalg.norm(unit[:, None] - unit, axis=2), people[:, None] == people
    gaps = [
        row[alike].max() - row[~alike].min() for row, alike in zip(distances, same, strict=True)
    ]
    return identity + 1.5 * np.log1p(np.exp(gaps)).mean()


def descriptor_and_whole(output, has_token):
    stripes = lp.StageDescriptor.of(output.stages, 1.5).detach().double().numpy()
    if not has_token:
        stage = output.stages[2].detach().double().numpy()
        return stripes, np.cbrt((stage.clip(1e-6) ** 3).mean((2, 3)))
    token = output.token.detach().double().numpy()[:, :32]  # CLIP's projection follows.
    return np.hstack([stripes, units(np.sign(token) * np.abs(token) ** 0.5)]), token


@pytest.mark.parametrize("has_token", [False, True])
def test_its_losses_by_hand(has_token):
    checked = []

    def spy(method, step, losses):
        now, whole = descriptor_and_whole(step.output, has_token)
        before, _ = descriptor_and_whole(step.teacher, has_token)
        now, before = now - now.mean(0), before - before.mean(0)
        cosines = units(now @ method.projection.numpy()) @ units(method.centres.detach().numpy()).T
        metric = method.metric[1].numpy()
        drift = ((units(now @ metric) - units(before @ metric)) ** 2).sum(1).mean()
        centres = cross_entropy((16 * cosines).tolist(), (step.labels - 6).tolist())
        head = head_loss(method.head, whole, (step.labels - 6).numpy())
        checked.append((losses, {"centres": centres, "head": 2 * head, "anchor": 5 * drift}))

    witnessed("keel", spy=spy, model=tiny_clip() if has_token else None, head_weight=2, anchor=5)
    assert checked[0][0] == pytest.approx(checked[0][1], rel=1e-3, abs=1e-6)


def lda(rows, people, shrinkage, diagonal):
    """Every direction, scaled to a variance of 1 within people, by SciPy's own solver."""
    means = np.stack([rows[people == person].mean(0) for person in people])
    within = (rows - means).T @ (rows - means) / (len(rows) - len(set(people)))
    variances = within.diagonal()
    within += np.diag(shrinkage * ((1 - diagonal) * variances.mean() + diagonal * variances))
    values, directions = scipy.linalg.eigh(np.cov(rows.T), within)
    return directions[:, values > 1e-5 * values.max()]


def test_a_vits_two_metrics_by_their_formula():
    benchmark = tiny_benchmark(1)
    trainer = tiny_trainer(keel := lp.create_strategy("keel"), model=tiny_clip())
    trainer.train(benchmark.train_stream)
    feature, images = keel.embedder(trainer.model).eval(), benchmark.train_stream[0].dataset.eval()
    pixels, people, _ = next(iter(torch.utils.data.DataLoader(images, len(images))))
    with torch.no_grad():
        rows, found = feature[0](pixels).double().numpy(), feature(pixels).numpy()
    stripes, token = np.split(rows - rows.mean(0), [-32], axis=1)
    stripes = units(stripes @ lda(stripes, people.numpy(), 1, 0.9))
    token = units(token @ lda(token, people.numpy(), 1, 0))
    expected = units(np.hstack([STRIPES_WEIGHT * stripes, token]))
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=2e-3)


def test_two_metrics_outlast_a_purge_and_carry_a_gallery_over(tiny, sites):
    on_clip = tiny | {"settings": TINY | {"model.backbone": "clip-mini"}}
    result = lp.run("keel", **on_clip, output="run")
    assert result.matrix.seen_stored() == pytest.approx(result.summary["mAP"]["seen"], abs=0.15)
    before = lp.Embedder("run").module
    lp.purge("run", "plaza")
    after = lp.Embedder("run").module
    assert type(before.metric) is type(after.metric) is lp.TwoMetrics
    assert not torch.equal(before.metric.second.projection, after.metric.second.projection)


@pytest.mark.parametrize(
    ("settings", "passes", "epochs"),
    [
        ({"train.first_epochs": 5}, 3, [5, 2, 4, 5]),
        ({"train.first_epochs": 5}, 0, [5, 2, 2, 2]),
        ({}, 3, [2] * 4),
    ],
)
def test_a_large_later_site_gets_more_epochs_unless_they_are_stated(settings, passes, epochs):
    # An epoch draws 3 × 8 images, and a person has 3.
    domains = [
        generate(name, people, 0, 1) for name, people in zip(SITES, (4, 4, 10, 30), strict=True)
    ]
    keel = lp.create_strategy("keel", passes=passes)
    trainer, found = tiny_trainer(keel, settings={"train.steps_per_epoch": 3} | settings), []
    for experience in lp.make_benchmark(domains, image_size="32x16").train_stream:
        trainer.train(experience)
        found.append(trainer.train_epochs)
    assert found == epochs


def test_a_larger_domain_gets_a_larger_share_of_the_weights():
    domains = [tiny_domains(1, train=4)[0], tiny_domains(2, train=16)[1]]
    trainer = tiny_trainer(seen := Witness(), "keel")
    trainer.train(lp.make_benchmark(domains, image_size="32x16").train_stream)
    assert_mixed(weights(trainer.model), weights(seen.trained[1]), weights(seen.began[1]), 2 / 3)


def pretrained(backbone):
    how = {"recipe": "demo", "image_size": "32x16"}
    save_file(lp.create_model(backbone, **how, seed=1).backbone.state_dict(), "start.safetensors")
    return lp.create_model(backbone, **how, weights="start.safetensors")


def test_a_vit_keeps_a_share_of_its_pretraining_once():
    model, benchmark = pretrained("clip-mini"), tiny_benchmark(2)
    start = weights(model.backbone)
    trainer = tiny_trainer(seen := Witness(), "keel", model=model)
    trainer.train(benchmark.train_stream[0])
    assert_mixed(weights(model.backbone), weights(seen.trained[0].backbone), start, 0.65)
    trainer.train(benchmark.train_stream[1])
    assert_mixed(weights(model), weights(seen.trained[1]), weights(seen.began[1]), 1 / 2)


@pytest.mark.parametrize("model", [tiny_clip, partial(pretrained, "resnet-mini-gn")])
def test_a_random_start_or_a_network_without_a_token_is_not_fused_with(model):
    trainer = tiny_trainer(seen := Witness(), "keel", model=model())
    trainer.train(tiny_benchmark(1).train_stream)
    torch.testing.assert_close(weights(trainer.model), weights(seen.trained[0]), atol=0, rtol=0)


def test_a_resumed_first_domain_is_fused_with_the_same_pretraining():
    states, benchmark = [], tiny_benchmark(1)
    whole = tiny_trainer(
        "keel",
        model=pretrained("clip-mini"),
        on_checkpoint=lambda trainer: states.append(trainer.state_dict()),
    )
    expected = trained_digest(whole, benchmark)
    resumed = tiny_trainer("keel", model=pretrained("clip-mini"))
    resumed.load_state_dict(states[0])
    assert resumed.finished_epochs == 1
    assert trained_digest(resumed, benchmark) == expected


def test_a_run_stored_without_the_later_options_goes_on_without_them(tiny, sites):
    earlier = {"focus": 0, "diagonal": 0, "head_weight": 0, "training_shrinkage": None}
    runs = [lp.run(lp.create_strategy("keel", **earlier), **tiny).folder for _ in range(2)]
    record = json.loads((runs[0] / "run.json").read_text())
    for name in earlier:
        del record["setup"]["options"]["keel"][name]
    (runs[0] / "run.json").write_text(json.dumps(record))
    stripped, whole = (scores(lp.extend(run, sites / "night")) for run in runs)
    assert stripped == whole


def test_it_reaches_the_same_weights_in_a_stock_strategy():
    def parts():
        model = tiny_model()
        return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.01)}

    naive = Naive(**parts(), train_epochs=2, train_mb_size=8, plugins=[lp.create_strategy("keel")])
    lp.adapt_strategy(naive, recipe="demo", settings=TINY).train(tiny_benchmark(2).train_stream)
    trained_digest(ours := tiny_trainer("keel", **parts()), tiny_benchmark(2))
    torch.testing.assert_close(weights(naive.model), weights(ours.model))
    assert not torch.equal(ours.model.backbone[0].weight, parts()["model"].backbone[0].weight)


def test_fitted_channels_find_what_tells_people_apart_and_averaging_loses():
    people = torch.arange(40).repeat_interleave(5)
    looks = torch.randn(40, 1, 8, 1)[people]

    class Wide(torch.nn.Module):
        """Its first two channels show the person, with opposite signs. The others are noise."""

        def forward(self, images):
            noise = 3 * torch.randn(len(images), 510, 8, 1)
            look = images[:, :1, :8, :1]
            return torch.cat([look, -look, noise], 1)

    model = lp.create_model(Wide(), image_size="32x16")
    images = torch.nn.functional.pad(looks, (0, 15, 0, 24, 0, 2))
    channels = lp.StageDescriptor(model).fit_channels(lambda module: module(images), people)
    (matrix,) = channels.values()
    torch.testing.assert_close(matrix.T @ matrix, torch.eye(128), atol=1e-4, rtol=0)
    # A random choice of 128 directions would keep half of its length.
    assert (matrix[0] - matrix[1]).norm() / 2**0.5 > 0.7
    assert matrix[:, 0].abs().topk(2).indices.sort().values.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["keel", "scatter"])
def test_a_wide_backbones_channels_are_fitted_once_and_leave_with_the_model(
    name, tiny, monkeypatch
):
    monkeypatch.setattr("lreid_plugins.models.descriptor.STAGE_WIDTH", 64)
    result = lp.run(lp.create_strategy(name, channels="fitted"), **tiny, output="run")
    afresh = lp.evaluate("run", tiny["unseen"][0])[0].models[0].scores["mAP"]
    assert result.matrix.score(2, "campus") == pytest.approx(afresh)
    first, last = (lp.Embedder("run", step).module for step in (1, 2))
    assert last.weights == result.matrix.rows[2].model
    assert torch.equal(first.descriptor.channels_0, last.descriptor.channels_0)
    lp.export("run", folder="model")
    images = torch.randn(2, 3, 32, 16)
    assert torch.equal(lp.Embedder("model").module(images), last(images))


@pytest.mark.parametrize("token", [True, False])
def test_a_vits_last_block_trains_and_leaves_with_the_model_only_for_its_token(token, tiny):
    on_clip = tiny | {"settings": TINY | {"model.backbone": "clip-mini"}}
    result = lp.run(lp.create_strategy("keel", token=token), **on_clip, output="run")
    if not token:  # As runs were stored before there was the option.
        record = json.loads(Path("run/run.json").read_text())
        del record["setup"]["options"]["keel"]["token"]
        Path("run/run.json").write_text(json.dumps(record))
    start, last = (lp.Embedder("run", step).module for step in (0, 2))
    assert last.weights == result.matrix.rows[2].model
    ends = (side.network.backbone.network.blocks[-1].mlp.fc1.weight for side in (start, last))
    assert torch.equal(*ends) != token

    lp.export("run", folder="model")
    alone, images = lp.Embedder("model").module, torch.randn(2, 3, 32, 16)
    assert torch.equal(alone(images), last(images))
    assert len(alone.network.backbone.network.blocks) == (6 if token else 5)
    extended = lp.extend("run", tiny["unseen"][0].with_name("night"))
    assert extended.matrix.steps == 3
