import numpy as np
import pytest

from lreid_plugins.evaluation.matrix import Row, ScoreMatrix
from lreid_plugins.evaluation.scoring import Retrieval, pool

GRID = [  # a, b, c, then the unseen u and v
    [0.10, 0.05, 0.20, 0.1, 0.1],
    [0.50, 0.30, 0.25, 0.2, 0.2],
    [0.80, 0.60, 0.40, 0.3, 0.2],
    [0.40, 0.55, 0.90, 0.5, 0.2],
]


def matrix():
    rows = [{name: {"mAP": v} for name, v in zip("abcuv", row, strict=True)} for row in GRID]
    return ScoreMatrix(list("abc"), list("uv"), {t: Row(scores=row) for t, row in enumerate(rows)})


def test_every_metric_by_hand():
    assert matrix().summary() == pytest.approx(
        {
            "seen": (0.4 + 0.55 + 0.9) / 3,
            "unseen": 0.35,
            "unseen_pooled": None,
            "delta": 0.8 - 0.4,
            "forgetting": ((0.8 - 0.4) + (0.6 - 0.55)) / 2,
            "backward_transfer": ((0.4 - 0.5) + (0.55 - 0.6)) / 2,
            "forward_transfer": ((0.3 - 0.05) + (0.4 - 0.2)) / 2,
        }
    )


def test_after_the_first_step_only_its_domain_is_seen():
    summary = matrix().summary(step=1)
    assert (summary["seen"], summary["forgetting"], summary["forward_transfer"]) == (
        0.5,
        None,
        None,
    )


def test_a_missing_score_makes_every_mean_over_it_null():
    scores = matrix()
    scores.rows[3].scores["b"] = None
    summary = scores.summary()
    assert summary["seen"] is summary["forgetting"] is summary["backward_transfer"] is None
    assert summary["delta"] == pytest.approx(0.4)


def test_round_trip():
    assert ScoreMatrix.from_dict(matrix().to_dict()) == matrix()


def test_pooling_keeps_identities_apart():
    def domain(query, match):
        features = np.array([[query], [match]], dtype=np.float32)
        return Retrieval(features, np.array([0, 0]), np.array([0, 1]), 1, "euclidean")

    # Each query is nearest to the other domain's person 0, who is someone else.
    assert pool([domain(0, 10), domain(10, 0)]).scores.mAP == 0.5
