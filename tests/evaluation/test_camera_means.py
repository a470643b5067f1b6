import json
from pathlib import Path

import numpy as np
import pytest

import lreid_plugins as lp
from lreid_plugins.evaluation.scoring import domain_retrieval, less_camera_means, pool
from lreid_plugins.reporting.tables import study_tables
from tests.helpers import TINY, bench


def test_by_hand():
    features, cameras = np.array([[0.0], [2], [10]], "f"), np.array([0, 0, 1])
    # Around the mean of 4, the cameras sum to −6 and 6. Each counts ten more images at 0.
    expected = [-4 + 6 / 12, -2 + 6 / 12, 6 - 6 / 11]
    assert less_camera_means(features, cameras, "euclidean")[:, 0] == pytest.approx(expected)


def test_it_removes_what_a_camera_adds_also_when_pooled():
    rng, sides = np.random.default_rng(0), [[(f"{c}{p}", p, c) for p in range(200)] for c in "ab"]
    domain = lp.Domain("d", query=sides[0], gallery=[*sides[1], *sides[0]], root=".")
    looks, (a, b) = rng.normal(size=(200, 32)), 2 * rng.normal(size=(2, 32))
    features = np.concatenate([looks + a, looks + b, looks + a]).astype("f")
    plain, centred = (domain_retrieval(domain, features, "cosine", on) for on in (False, True))
    assert plain.scores.mAP < 0.05 < 0.95 < centred.scores.mAP == pool([centred]).scores.mAP


def test_a_run_its_model_and_the_flag_give_one_score_and_say_so(tiny, finished):
    result = lp.run("aka", **tiny | {"settings": TINY | {"eval.camera_means": True}}, output="run")
    assert result.matrix.rows[2].model == finished.matrix.rows[2].model
    score, campus = result.matrix.score(2, "campus"), tiny["unseen"][0]
    assert score != finished.matrix.score(2, "campus")
    lp.export("run", folder="model")
    for model in (["run"], ["model"], [finished.folder, "--camera-means"]):
        found = json.loads(bench("eval", *model, "--domain", campus, "--json").stdout)
        assert (found["mAP"], found["camera_means"]) == (pytest.approx(score), True)
    assert "each camera's test features" in Path("model/README.md").read_text()
    (tables,) = study_tables(lp.Study([result]))
    assert all("§ The mean of each camera" in table.caption for table in tables)
    assert tables[0].rows[0][0] == "aka §"
