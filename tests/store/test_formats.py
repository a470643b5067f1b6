"""Runs that a release stored must open whole in every later one. Never regenerate a fixture."""

import json
import shutil

import numpy as np
import pytest

import lreid_plugins as lp
from lreid_plugins._utils.hashing import digest
from lreid_plugins.store.setups import deciding
from tests.helpers import REPOSITORY, bench


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(REPOSITORY / "tests/fixtures/format1", tmp_path / "stored")


def test_results_load_and_are_reported(stored):
    result = lp.load_result(stored / "study/aka/seed-0")
    written = json.loads((result.folder / "results.json").read_text())
    assert (result.summary, result.steps) == (written["summary"], written["steps"])
    assert lp.load_study(stored / "study").results == [result]
    assert "absent or damaged" not in lp.report(stored / "study").read_text()


def test_each_steps_model_and_stored_gallery_give_the_stored_score(stored):
    run = stored / "study/aka/seed-0"
    flags = ["eval", run, "--plugin", stored / "plugin.py", "--domain=site0", "--json"]
    for step, more in [(0, []), (1, []), (2, []), (1, ["--stored-gallery"])]:
        found = json.loads(bench(*flags, "--step", step, *more).stdout)
        assert found["mAP"] == pytest.approx(lp.load_result(run).matrix.score(step, "site0"))


def test_a_stored_model_keeps_its_fingerprint(stored):
    embedder = lp.Embedder(stored / "study/aka/seed-0", plugins=[stored / "plugin.py"])
    assert embedder.fingerprint == "70c0d7af541a1ffa"


def test_a_stored_setup_keeps_the_digest_that_its_trials_are_filed_under(stored):
    assert digest(deciding(lp.load_result(stored / "study/aka/seed-0").setup)) == "6b1b1addc16b8ba1"


def test_a_finished_run_extends_and_a_stopped_one_resumes(stored):
    plugins, image = [stored / "plugin.py"], np.full((32, 16, 3), 99, np.uint8)
    resumed = lp.resume(stored / "stopped", plugins=plugins)
    extended = lp.extend(stored / "study/aka/seed-0", "site3", plugins=plugins)
    assert (resumed.seen, extended.seen) == (["site0", "site1"], ["site0", "site1", "site3"])
    one, other = (
        lp.Embedder(r.folder, 2, plugins=plugins)(image, channels="rgb")
        for r in (resumed, extended)
    )
    np.testing.assert_allclose(one, other, atol=1e-2)  # Another CPU rounds differently.


def test_the_built_in_networks_keep_their_tensors_names():
    shapes = [
        [
            (name, list(value.shape))
            for name, value in lp.create_model(backbone, weights="none").state_dict().items()
        ]
        for backbone in ("resnet-mini", "resnet18")
    ]
    assert digest(shapes) == "515dae9e80982da9"
