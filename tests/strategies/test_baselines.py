import ast
import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import lreid_plugins as lp
from lreid_plugins.strategies.crl import flexible_distillation
from lreid_plugins.strategies.spd import similarity_loss
from tests.helpers import REPOSITORY, tiny_benchmark, tiny_trainer

LINE = torch.tensor([[0.0], [3.0], [4.0], [10.0]])


def losses(name, student, teacher, **options):
    step = SimpleNamespace(
        output=SimpleNamespace(**student),
        teacher=teacher and SimpleNamespace(**teacher),
        labels=torch.tensor([0, 0, 1, 1]),
    )
    return {k: v.item() for k, v in lp.create_strategy(name, **options).losses(step).items()}


def logits(*odds):
    """Logits whose softmax at T = 2 is proportional to the odds."""
    return {"logits": 2 * torch.tensor([odds], dtype=torch.float64).log()}


def test_lwf_by_hand():
    expected = -4 * (0.75 * math.log(2 / 8) + 0.25 * math.log(1 / 8))
    found = losses("lwf", logits(2, 1, 5), logits(3, 1), weight=2)
    assert found == pytest.approx({"distillation": 2 * expected})


def test_spd_by_hand():
    # The Gram matrices are the identity and all ones, whose normalised rows are (√½, √½).
    student = {"feature_map": torch.eye(2).view(2, 1, 2, 1)}
    teacher = {"feature_map": torch.ones(2, 3, 1, 1)}
    half = math.sqrt(0.5)
    expected = 3000 * (2 * (1 - half) ** 2 + 2 * half**2) / 2**2
    assert losses("spd", student, teacher) == pytest.approx({"similarity": expected})


def test_spd_is_zero_against_itself():
    maps = torch.randn(6, 4, 2, 2)
    assert similarity_loss(maps, maps).item() == 0


def test_crl_by_hand():
    # The teacher's top two are classes 2 and 0: p = (3/4, 1/4), and there q = (1/5, 4/5).
    divergence = 0.75 * math.log(0.75 / 0.2) + 0.25 * math.log(0.25 / 0.8)
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    student, teacher = logits(4, 50, 1, 70), logits(2, 1, 6)
    found = losses("crl", student, teacher, neighbours=2, relaxation=0.1)
    assert found == pytest.approx({"flexible-distillation": divergence - 0.1 * entropy})
    assert losses("crl", student, teacher, neighbours=2, relaxation=2) == {
        "flexible-distillation": 0
    }


def test_crl_with_all_classes_and_no_margin_is_plain_kl():
    student, teacher = torch.randn(5, 9), torch.randn(5, 6)
    log_q, p = (student[:, :6] / 2).log_softmax(1), (teacher / 2).softmax(1)
    expected = F.kl_div(log_q, p, reduction="batchmean").item()
    assert flexible_distillation(student, teacher, 200, 0, 2).item() == pytest.approx(
        expected, 1e-5
    )


@pytest.mark.parametrize("name", ["sft-t", "crl-t"])
def test_triplet_variants_by_hand(name):
    assert losses(name, {"pooled": LINE}, None) == pytest.approx({"triplet": 7.6 / 4})


def test_the_soft_triplet_by_hand():
    expected = sum(math.log1p(math.exp(gap)) for gap in (3 - 4, 3 - 1, 6 - 1, 6 - 7)) / 4
    assert losses("sft-t", {"pooled": LINE}, None, margin=None) == pytest.approx(
        {"triplet": expected}
    )


def test_crl_t_adds_both():
    student, teacher = logits(4, 50, 1, 70) | {"pooled": LINE}, logits(2, 1, 6)
    both = losses("crl", student, teacher) | losses("sft-t", student, teacher)
    assert losses("crl-t", student, teacher) == both


def test_joint_is_one_step_with_one_head_and_the_whole_budget():
    trainer, benchmark = tiny_trainer("joint"), tiny_benchmark()
    with pytest.raises(lp.UserError, match="whole train_stream"):
        trainer.train(benchmark.train_stream[0])
    trainer.train(benchmark.train_stream)
    trainer.eval(benchmark.test_stream)
    assert [head.out_features for head in trainer.model.heads.classifiers] == [18]
    assert trainer.clock.train_iterations == 3 * 2 * 3
    summary = trainer.evaluator.matrix.summary()
    assert summary["seen"] > 0
    assert summary["delta"] is summary["forgetting"] is summary["forward_transfer"] is None


def test_replay_is_bounded_and_keeps_batches_p_by_k():
    batches = []

    class Watch(lp.StrategyPlugin):
        name = "watch"

        def losses(self, step):
            batches.append(step.labels.tolist())
            return {}

    replay = lp.create_strategy("replay", images=12)
    tiny_trainer(replay, Watch()).train(tiny_benchmark().train_stream)
    assert [len(labels) for _, labels in replay.stores] == [4, 4, 4]
    assert all(sorted(map(batch.count, batch)) == [2] * 8 for batch in batches)
    assert {label // 6 for batch in batches[-6:] for label in batch} == {0, 1, 2}


@pytest.mark.parametrize("file", sorted((REPOSITORY / "lreid_plugins/strategies").rglob("*.py")))
def test_built_ins_import_only_what_a_third_party_may(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("lreid_plugins") for alias in node.names)
        if isinstance(node, ast.ImportFrom) and node.module == "lreid_plugins":
            assert {alias.name for alias in node.names} <= set(lp.__all__)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("lreid_plugins"):
            assert node.module.split(".")[1] in ("losses", "strategies")
