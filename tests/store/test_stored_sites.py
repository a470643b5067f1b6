"""What release 7eaba5f stored of sites and readouts opens whole, and goes on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lreid_plugins as lp
from tests import scenes
from tests.helpers import REPOSITORY, contents

PLUGINS = ["plugin.py"]


@pytest.fixture(autouse=True)
def stored(isolated, tmp_path):
    shutil.copytree(REPOSITORY / "tests/fixtures/format1-7eaba5f", tmp_path, dirs_exist_ok=True)


def model(run, step=None):
    return lp.Embedder(run, step, plugins=PLUGINS)


@pytest.mark.parametrize(
    ("run", "fingerprint"), [("scatter", "d1975dd4b5e82ff2"), ("keel", "27d4c2a5ebe2ff2d")]
)
def test_each_step_gives_its_stored_scores_and_keeps_its_fingerprint(run, fingerprint):
    matrix = lp.load_result(run).matrix
    for step in matrix.rows:
        for found in lp.evaluate(model(run, step)):
            assert found.models[0].scores["mAP"] == pytest.approx(
                matrix.score(step, found.domain.name)
            )
    (found,) = lp.evaluate(model(run), "site0", stored_gallery=True, upgraded=True)
    assert found.models[0].scores["mAP"] == pytest.approx(
        matrix.rows[matrix.steps].stored["site0"]["mAP"]
    )
    assert model(run).fingerprint == fingerprint


def test_they_are_extended_branched_and_purged():
    assert lp.extend("keel", "site3", plugins=PLUGINS).matrix.score(3, "site3") > 0
    before = lp.load_result("scatter").matrix
    again = lp.extend(
        "scatter", "site3", step=2, output="again", settings={"scatter.width": 4}, plugins=PLUGINS
    )
    assert again.matrix.score(3, "site0") == pytest.approx(before.score(3, "site0"))
    lp.purge("scatter", "site1", plugins=PLUGINS)
    assert [model("scatter", t)(torch.rand(3, 32, 16)).shape[1] for t in (2, 3)] == [8, 4]


def test_a_stopped_run_on_the_recipe_cpu_ends_as_it_would_have():
    matrix = lp.resume("stopped", plugins=PLUGINS).matrix
    found = [matrix.score(2, f"site{n}") for n in range(3)]
    assert found == pytest.approx(
        [0.3392, 0.2653, 0.2510], abs=0.02
    )  # Another CPU rounds otherwise.


def test_a_study_with_a_grid_goes_on_without_trying_it_again():
    trials, before = contents("study/grid.trials"), lp.load_study("study")
    settings = lp.load_result("study/lwf/seed-0").setup["settings"]
    study = lp.compare(
        "lwf",
        seeds=[0, 1],
        domains=["site0", "site1"],
        unseen=["site2"],
        settings=settings,
        grid={"lwf.weight": [1, 2]},
        plugins=PLUGINS,
        output="study",
    )
    assert contents("study/grid.trials") == trials
    for now, stored in zip(study.trials, before.trials, strict=True):
        assert stored.items() <= now.items()  # It gains the trial's time.
    assert [len(group.results) for group in study.sections()[0]] == [2]


def test_a_file_of_embed_is_upgraded():
    paths = np.load("features.npz")["paths"].tolist()
    upgraded = lp.upgrade(model("scatter"), "features.npz")
    torch.testing.assert_close(upgraded, model("scatter")(paths), atol=2e-2, rtol=0)


def test_a_site_keeps_its_links_until_a_camera_is_replaced():
    before = lp.load_domain("links.csv").records
    frames = scenes.write_frames("frames")
    tracks = scenes.write_mot("t.txt", scenes.boxes(1))
    copy = Path(shutil.copytree("site", "copy/site")).parent
    lp.import_tracks(tracks, frames, "door", "site")
    assert (lp.load_domain("links.csv").records, len(before)) == (before, 32)

    shutil.copy("links.csv", copy)
    assert lp.import_tracks(tracks, frames, "door", Path(copy, "site"), replace=True).replaced == 16
    with pytest.raises(lp.UserError, match="imported again"):
        lp.load_domain("copy/links.csv")


def test_a_stored_leak_stays_in_its_results_and_is_never_scored_again():
    assert lp.load_result("tracks").matrix.score(2, "links") > 0.6
    with pytest.raises(lp.UserError, match="was trained on"):
        lp.evaluate(model("tracks"), "links")
    assert lp.extend("tracks", "site0", plugins=PLUGINS).matrix.score(3, "links") is None
