import math

import pytest
import torch
import torch.nn.functional as F

from lreid_plugins.losses import distillation, hardest_distances, identity_loss, triplet

LINE = torch.tensor([[0.0], [3.0], [4.0], [10.0]])
PAIRS = torch.tensor([0, 0, 1, 1])


def test_hardest_distances_on_a_line():
    positive, negative = hardest_distances(LINE, PAIRS)
    assert positive.tolist() == [3, 3, 6, 6]
    assert negative.tolist() == [4, 1, 1, 7]


def test_triplet_by_hand():
    assert triplet(LINE, PAIRS).item() == pytest.approx((0 + 2.3 + 5.3 + 0) / 4)
    soft = sum(math.log(1 + math.exp(gap)) for gap in (-1, 2, 5, -1)) / 4
    assert triplet(LINE, PAIRS, margin=None).item() == pytest.approx(soft)


@pytest.mark.parametrize("labels", [[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 2, 3]])
def test_triplet_has_finite_gradients_on_equal_features(labels):
    features = torch.ones(4, 3, requires_grad=True)
    triplet(features, torch.tensor(labels)).backward()
    assert features.grad.isfinite().all()


def test_distillation_by_hand():
    # At T = 2 the teacher gives (3/4, 1/4) and the student (2/8, 1/8, 5/8).
    teacher = 2 * torch.tensor([[3.0, 1.0]]).log()
    student = 2 * torch.tensor([[2.0, 1.0, 5.0]]).log()
    expected = -4 * (0.75 * math.log(2 / 8) + 0.25 * math.log(1 / 8))
    assert distillation(student, teacher).item() == pytest.approx(expected)


def test_identity_loss_is_torchs_smoothed_cross_entropy():
    logits = torch.randn(4, 5, generator=torch.manual_seed(0))
    expected = F.cross_entropy(logits, PAIRS, label_smoothing=0.1)
    assert identity_loss(logits, PAIRS, 0.1).item() == pytest.approx(expected.item())


def test_identity_loss_on_one_head_with_akas_fixed_class_count():
    logits = torch.tensor([[100.0, 1.0, 3.0]]).log()
    allowed = torch.tensor([[False, True, True]])
    loss = identity_loss(logits, torch.tensor([2]), 0.1, allowed=allowed, smoothing_classes=2494)
    expected = -0.9 * math.log(3 / 4) - 0.1 / 2494 * (math.log(1 / 4) + math.log(3 / 4))
    assert loss.item() == pytest.approx(expected)
