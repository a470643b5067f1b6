import math
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.strategies import parts
from lreid_plugins.strategies.lstkc import agreement, judge, rectified
from lreid_plugins.strategies.lstkc_plus import overlap, within_set_map
from tests.strategies.helpers import (
    aff,
    assert_mixed,
    dot,
    gaps,
    kl,
    mean,
    pooled,
    softmax,
    softplus,
    unit,
    weights,
    witnessed,
)

LABELS = [0, 0, 0, 1, 1, 1]


def target(first, second, labels, both_right):
    rows = []
    for i, label in enumerate(labels):
        others = [j for j, y in enumerate(labels) if y != label]
        own = [j for j, y in enumerate(labels) if y == label and j != i]
        hi = [max(m[i][j] for j in others) for m in (first, second)]
        lo = [min(m[i][j] for j in own) for m in (first, second)]
        row = []
        for j in range(len(labels)):
            right = [
                m[i][j]
                for k, m in enumerate((first, second))
                if j == i or (m[i][j] > hi[k] if j in own else m[i][j] <= lo[k])
            ]
            row.append(both_right(right) if right else max(hi) if j in own else min(lo))
        rows.append([value / sum(row) for value in row])
    return rows


def test_each_case_of_rectification_by_hand():
    # Row 0: entries 1 and 2 are the same person, 3 and 4 are others.
    old = torch.tensor([0.40, 0.30, 0.05, 0.15, 0.10]).repeat(5, 1)
    new = torch.tensor([0.30, 0.25, 0.15, 0.20, 0.10]).repeat(5, 1)
    labels = torch.tensor([0, 0, 0, 1, 1])
    same = labels[:, None] == labels
    # Right in old, twice; wrong in both: the higher hi, the lower lo; right in new alone.
    expected = torch.tensor([0.40, 0.30, 0.20, 0.05, 0.10])
    found = rectified(judge(old, same), judge(new, same), same)[0]
    torch.testing.assert_close(found, expected / 1.05)


@pytest.mark.parametrize("seed", range(5))
def test_lstkc_losses_and_the_gradient_through_its_target(seed):
    generator = torch.Generator().manual_seed(seed)
    new, old = torch.rand(2, 6, 3, generator=generator, dtype=torch.float64)

    def losses(features):
        step = SimpleNamespace(
            output=SimpleNamespace(pooled=features),
            teacher=SimpleNamespace(pooled=old),
            labels=torch.tensor(LABELS),
        )
        return lp.create_strategy("lstkc", weight=2).losses(step)

    student = aff(new.tolist())
    wanted = target(aff(old.tolist()), student, LABELS, lambda right: right[0])
    assert {name: value.item() for name, value in losses(new).items()} == pytest.approx(
        {
            "triplet": mean(map(softplus, gaps([unit(row) for row in new.tolist()], LABELS))),
            "relation": 2 * kl(wanted, student),
        }
    )
    assert torch.autograd.gradcheck(lambda f: losses(f)["relation"], new.requires_grad_())


def shared_neighbours(new, old, temperature):
    def others(rows, i):
        cosines = [dot(unit(rows[i]), unit(row)) for j, row in enumerate(rows) if j != i]
        return softmax(cosines, temperature)

    return mean(dot(others(new, i), others(old, i)) for i in range(len(new)))


def test_fusion_shares_by_hand_and_in_blocks(monkeypatch):
    monkeypatch.setattr(parts, "BLOCK_ROWS", 2)
    apart, together = torch.eye(3), torch.ones(3, 3)
    # At a temperature of 1 / ln 4, a row of `apart` is (4, 1, 1) / 6.
    assert agreement(apart, together, 1 / math.log(4)) == pytest.approx(1 - 2 / 3)
    assert agreement(apart, together, 0.01) == 0  # 1 − 4/3, clamped.
    assert overlap(apart, together, 0.01) == pytest.approx(1 / 2)
    new, old = torch.rand(2, 5, 3, generator=torch.Generator().manual_seed(0))
    expected = shared_neighbours(new.tolist(), old.tolist(), 0.05)
    assert overlap(new, old, 0.05) == pytest.approx(expected, 1e-4)


def test_lstkc_fuses_by_the_agreement_on_the_training_set():
    trainer, _, seen = witnessed("lstkc", fusion_temperature=0.5)
    new, old, (images, _) = seen.trained[1], seen.began[1], seen.data[1]
    rows = zip(*(aff(pooled(model, images), 0.5) for model in (new, old)), strict=True)
    share = 1 - mean(sum(abs(a - b) for a, b in zip(*pair, strict=True)) for pair in rows)
    assert 0.05 < share < 0.99
    assert_mixed(weights(trainer.model), weights(new), weights(old), share)
    features = trainer.reid.embedder().eval()(images).tolist()
    assert features[0] == pytest.approx(unit(pooled(trainer.model, images)[0]), abs=1e-6)


@pytest.mark.parametrize("domains", [2, 3])
def test_lstkc_plus_distils_from_the_two_sides_of_the_last_fusion(domains):
    last = {}
    _, _, seen = witnessed(
        "lstkc-plus", domains, spy=lambda _, step, losses: last.update(step=step, losses=losses)
    )
    step = last["step"]
    labels, features = step.labels.tolist(), step.output.pooled.tolist()
    short, long = (aff(pooled(m, step.images)) for m in (seen.trained[-2], seen.trained[0]))
    assert last["losses"] == pytest.approx(
        {
            "triplet": mean(map(softplus, gaps(features, labels))),
            "relation": kl(target(short, long, labels, mean), aff(features)),
        },
        rel=1e-2,
    )


def test_lstkc_plus_fuses_with_the_best_mix_of_its_teachers():
    trainer, method, seen = witnessed("lstkc-plus", 3, mixes=3, fusion_temperature=0.05)
    (images, labels), (long, short, new) = seen.data[2], seen.trained

    def mix(share):
        model, older = deepcopy(long), weights(long)
        mixed = {k: share * v + (1 - share) * short.state_dict()[k] for k, v in older.items()}
        model.load_state_dict(long.state_dict() | mixed)
        return model

    def training_map(model):
        rows, precisions = pooled(model, images), []
        for i, row in enumerate(rows):
            order = sorted(set(range(len(rows))) - {i}, key=lambda j: math.dist(row, rows[j]))
            ranks = [rank for rank, j in enumerate(order, 1) if labels[j] == labels[i]]
            precisions.append(mean(found / rank for found, rank in enumerate(ranks, 1)))
        return mean(precisions)

    old = max(map(mix, (0, 0.5, 1)), key=training_map)
    share = shared_neighbours(pooled(new, images), pooled(old, images), 0.05)
    assert_mixed(weights(trainer.model), weights(new), weights(old), share)
    torch.testing.assert_close(weights(method.long), weights(old))
    torch.testing.assert_close(weights(method.short), weights(new))
    assert (old.num_identities, new.num_identities) == (6, 18)  # Later heads are not fused.


def test_the_mix_is_chosen_by_euclidean_distance_without_same_camera_matches():
    # By cosine, all four are alike.
    features, labels = torch.tensor([[1.0], [2.0], [8.0], [4.5]]), torch.tensor([0, 0, 0, 1])
    # Each of the three finds the stranger before its first match from the other camera.
    expected = mean([1 / 2, 1 / 2, (1 / 2 + 2 / 3) / 2])
    assert within_set_map(features, labels, torch.tensor([0, 0, 1, 1])) == pytest.approx(expected)
    expected = mean([(1 + 2 / 3) / 2, (1 + 2 / 3) / 2, (1 / 2 + 2 / 3) / 2])
    assert within_set_map(features, labels, torch.zeros_like(labels)) == pytest.approx(expected)
