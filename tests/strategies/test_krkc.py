import math

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.store.checkpoint import read_checkpoint, tensors_in
from lreid_plugins.strategies.krkc import KRKC, first_places, least_typical, mutual_loss
from tests.strategies.helpers import (
    assert_mixed,
    cross_entropy,
    gaps,
    kl,
    mean,
    recording,
    softmax,
    softplus,
    unit,
    weights,
    witnessed,
)


def mutual(a, b):
    pairs = zip(a, b, strict=True)
    middle = [softmax([x + y for x, y in zip(*pair, strict=True)], 4) for pair in pairs]
    return 2 * sum(kl([softmax(row, 2) for row in side], middle) for side in (a, b))


def test_the_mutual_loss_by_hand_trains_one_side():
    guide, logits = (2 * torch.tensor([odds]).log() for odds in ([9.0, 1.0], [1.0, 1.0]))
    loss = mutual_loss(guide.requires_grad_(), logits.requires_grad_(), 2)
    # The softmax of the mean logits has the odds 3 to 1.
    pairs = [(0.9, 0.75), (0.1, 0.25), (0.5, 0.75), (0.5, 0.25)]
    assert loss.item() == pytest.approx(2 * sum(p * math.log(p / m) for p, m in pairs))
    loss.backward()
    assert guide.grad is None
    assert logits.grad.abs().min() > 0


def test_the_images_least_like_the_centre_are_kept():
    angles = torch.tensor([0.0, 0.1, 3.0, 1.0, -0.6, 0.2])
    features, labels = (
        torch.stack([angles.cos(), angles.sin()], 1),
        torch.tensor([4, 4, 5, 4, 4, 4]),
    )
    assert least_typical(features, labels, torch.tensor(4)).tolist() == [3, 4]
    assert least_typical(features, labels, torch.tensor(5)).tolist() == [2, 2]


def test_its_losses_rates_test_feature_and_merge(monkeypatch):
    passes, last, losses = [], {}, KRKC.losses
    monkeypatch.setattr(KRKC, "losses", lambda self, step: losses(self, recording(step, passes)))
    replayed = KRKC._replayed
    monkeypatch.setattr(
        KRKC, "_replayed", lambda *given: last.update(old=replayed(*given)) or last["old"]
    )
    trainer, method, seen = witnessed(
        "krkc", 3, spy=lambda _, step, found: last.update(step=step, found=found), people=30
    )
    step, labels, old_labels = last["step"], last["step"].labels.tolist(), last["old"][1].tolist()
    (_, model, memory), *on_old = passes[-3:]
    assert [model, *(model for _, model, _ in on_old)] == [method.memory, None, method.memory]
    assert (len(old_labels), old_labels[::2], max(old_labels) < 12) == (8, old_labels[1::2], True)
    smoothed = sum(
        mean(0.7 * softplus(g) + 0.3 * softplus(-g) for g in gaps(side.pooled.tolist(), labels))
        for side in (step.output, memory)
    )
    hinge = sum(
        mean(max(0, g + 0.3) for g in gaps(output.pooled.tolist(), old_labels))
        for *_, output in on_old
    )
    assert last["found"] == pytest.approx(
        {
            "triplet": smoothed + hinge,
            "memory-identity": cross_entropy(memory.logits.tolist(), labels),
            "mutual": 2 * mutual(step.output.logits.tolist(), memory.logits.tolist()),
        },
        rel=1e-3,
    )
    rates = {group["name"]: group["lr"] for group in trainer.optimizer.param_groups}
    assert rates["krkc"] == pytest.approx(0.1 * rates["model"])

    working, images = seen.trained[2], seen.data[2][0][:2]
    assert_mixed(weights(trainer.model), weights(working), weights(method.memory), 1 / 3)
    both = [x for model in (working, method.memory.eval()) for x in model.embed(images)[0].tolist()]
    assert trainer.reid.embedder().eval()(images)[0].tolist() == pytest.approx(unit(both), abs=1e-5)
    assert [tuple(kept.shape[:2]) for kept, _ in method.stores] == [(30, 2)] * 3


def test_earlier_domains_take_turns_of_eight_people_and_nobody_comes_twice():
    found = []

    def spy(method, *_):
        images = torch.zeros(60, 2, 3, 32, 16, dtype=torch.uint8)
        method.stores = [(images, torch.arange(first, first + 20).repeat(3)) for first in (0, 20)]
        method.distinct = [first_places(people) for _, people in method.stores]
        found.extend(method._replayed(24)[1] for _ in range(10))

    witnessed("krkc", 3, spy=spy)
    assert len(found) == 10
    for labels in found:
        assert sorted((labels // 20).bincount().tolist()) == [16, 32]
        assert labels.unique(return_counts=True)[1].tolist() == [2] * 24


def test_the_files_that_a_purge_keeps_hold_no_images(tiny):
    folder = lp.run("krkc", **tiny).folder / "checkpoints"
    images = {
        file.name[:4]: sum(t.numel() for t in tensors if t.dtype == torch.uint8)
        for file in (folder / "step-2.pt", *folder.glob("resume-*"))
        for tensors in [tensors_in(read_checkpoint(file))]
    }
    assert images == {"step": 0, "resu": 2 * 500 * 3 * 32 * 16}
