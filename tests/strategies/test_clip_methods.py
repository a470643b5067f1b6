"""CLIP-ReID and PAD, against their formulas, and all methods on CLIP."""

import math
from copy import deepcopy

import pytest
import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import Naive

import lreid_plugins as lp
from lreid_plugins.strategies.clip_reid.words import WordLearning
from lreid_plugins.strategies.pad import AnchoredWords
from tests.helpers import TINY, tiny_benchmark, tiny_clip, tiny_trainer
from tests.strategies.helpers import (
    cross_entropy,
    dot,
    gaps,
    kl,
    mean,
    softmax,
    unit,
    witnessed,
)


def products(left, right):
    return [[dot(a, b) for b in right] for a in left]


def supervised_contrast(left, right, labels):
    return mean(
        -mean(math.log(p) for p, other in zip(softmax(row), labels, strict=True) if other == own)
        for row, own in zip(products(left, right), labels, strict=True)
    )


def three_features(output):
    pooled = output.pooled
    return [f.tolist() for f in (output.block_tokens[4], pooled[:, :32], pooled[:, 32:])]


def test_clip_reids_second_stage():
    checked = []

    def spy(method, step, losses):
        labels, features = step.labels.tolist(), three_features(step.output)
        rows = torch.cat([c.weight for c in method.current_domain.model.heads.classifiers])
        halves = [
            products(step.output.embedding[:, half].tolist(), rows[:, half].tolist())
            for half in (slice(32), slice(32, 48))
        ]
        to_texts = [softmax(row) for row in products(features[2], method.texts.tolist())]
        expected = {
            "identity": 0.25 * sum(cross_entropy(logits, labels) for logits in halves),
            "triplet": sum(mean(max(0, gap + 0.3) for gap in gaps(f, labels)) for f in features),
            "text": mean(
                -0.9 * math.log(row[label - 6]) - 0.1 * mean(map(math.log, row))
                for row, label in zip(to_texts, labels, strict=True)
            ),
        }
        assert losses == pytest.approx(expected, rel=1e-3)
        checked.append(True)

    witnessed("clip-reid", spy=spy)
    assert checked


def test_pads_distillation():
    checked = []

    def spy(method, step, losses):
        own, taught = (
            three_features(step.output),
            three_features(method.follower.outputs(step.images)),
        )
        errors = [
            mean(math.dist(a, b) ** 2 / len(a) for a, b in zip(*pair, strict=True))
            for pair in zip(own, taught, strict=True)
        ]
        target, student = (
            [softmax(row, 4) for row in products(side[2], method.texts.tolist())]
            for side in (taught, own)
        )
        assert losses["feature-distillation"] == pytest.approx(0.5 * mean(errors), rel=1e-3)
        assert losses["text-distillation"] == pytest.approx(8 * kl(target, student), rel=1e-2)
        checked.append(min(errors))

    witnessed("pad", spy=spy)
    assert checked[0] > 0


@pytest.mark.parametrize(
    ("name", "learning"), [("clip-reid", WordLearning), ("pad", AnchoredWords)]
)
def test_the_first_stage(name, learning, monkeypatch):
    calls, own = [], learning.losses

    def losses(self, step):
        found = own(self, step)
        start = getattr(getattr(self, "method", None), "starting_vectors", self.vectors)
        texts = [self.tower.with_words(self.sentence, v).tolist() for v in (self.vectors, start)]
        images = self.domain.model.outputs(self.domain.images(step.indices)).pooled[:, 32:]
        calls.append((found, images.tolist(), (step.labels - 6).tolist(), *texts))
        return found

    monkeypatch.setattr(learning, "losses", losses)
    witnessed(name, words_lr=0.05)
    found, images, people, texts, first_texts = calls[-1]
    theirs = [texts[person] for person in people]
    both = supervised_contrast(images, theirs, people) + supervised_contrast(theirs, images, people)
    assert found["contrast"].item() == pytest.approx(both, rel=1e-3)
    if name == "pad":
        before, now = (
            [softmax([7 * dot(unit(a), unit(b)) for b in side], 0.07) for a in images]
            for side in (first_texts, texts)
        )
        assert found["anchor"].item() == pytest.approx(0.5 * 0.07**2 * kl(before, now), rel=1e-2)
        assert kl(before, now) > 0


def test_pads_later_domains_train_four_blocks_and_their_own_slots_behind_a_slow_teacher():
    method, watcher, seen = lp.create_strategy("pad"), SupervisedPlugin(), []

    def note(strategy, **_):
        if method.follower:
            seen.append(
                [
                    deepcopy(m.backbone.network.blocks[-1].mlp.fc1.weight)
                    for m in (strategy.model, method.follower)
                ]
            )

    watcher.after_update = note
    trainer, stream = tiny_trainer(method, watcher), tiny_benchmark(2).train_stream
    trainer.train(stream[0])
    before = deepcopy(trainer.model.backbone.state_dict())
    trainer.train(stream[1])
    after = trainer.model.backbone.state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    last = tuple(f"network.blocks.{n}." for n in (2, 3, 4, 5))
    assert changed == {
        name
        for name in before
        if name.endswith("prompts.shared") or (name.startswith(last) and ".pool." not in name)
    }
    assert "network.blocks.0.prompts.pool.1.tokens" in after.keys() - before.keys()
    torch.testing.assert_close(seen[1][1], 0.997 * seen[0][1] + 0.003 * seen[1][0])


@pytest.mark.parametrize("name", [*lp.list_names("strategies"), "clip-reid+replay", "joint+pad"])
def test_every_method_trains_on_the_recipe_clip(name):
    short = {"train.epochs": 1, "train.steps_per_epoch": 2, "train.identities_per_batch": 4}
    model = lp.create_model("clip-mini", recipe="clip", weights="none", image_size="32x16")
    trainer = lp.ReIDTrainer(
        model=model,
        plugins=[lp.create_strategy(part) for part in name.split("+")],
        recipe="clip",
        settings=short | {"data.image_size": "32x16", "augment.pad": 1},
        device="cpu",
    )
    start, benchmark = model.backbone.network.blocks[0].mlp.fc1.weight.clone(), tiny_benchmark(2)
    trainer.train(benchmark.train_stream)
    trainer.eval(benchmark.test_stream)
    assert 0 < trainer.evaluator.matrix.summary()["seen"] <= 1
    assert torch.equal(start, model.backbone.network.blocks[0].mlp.fc1.weight) == (
        name == "scatter"
    )


def test_a_stock_strategy_runs_the_first_stage_too():
    model = tiny_clip()
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.01),
        train_mb_size=8,
        plugins=[lp.create_strategy("pad")],
        evaluator=lp.ReIDEvaluationPlugin(),
    )
    lp.adapt_strategy(strategy, recipe="demo", settings=TINY)
    strategy.train(tiny_benchmark(2).train_stream)
    names = [row[3] for row in strategy.reid.losses.history if row[0] == 2]
    assert names[:3] == ["words/contrast", "words/anchor", "identity"]
