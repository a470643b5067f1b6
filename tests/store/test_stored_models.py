"""The models that release 9c0ce03 stored open whole, with their features and fingerprints."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lreid_plugins as lp
from tests.helpers import REPOSITORY, bench

PLUGINS = ["plugin.py"]
IMAGES = torch.arange(2 * 3 * 32 * 16).view(2, 3, 32, 16).mul(37).remainder(251).byte()
FINGERPRINTS = {
    "sft": "9f9db2eccbefe3d0",
    "dkp": "fb0f08d576e95017",
    "krkc": "980c9871a92a5a42",
    "widened": "a1e5a2bae4b54e49",
    "pad": "beb3c0c0293540a3",
    "keel": "7c0843c3446f29ff",
}


@pytest.fixture(autouse=True)
def stored(isolated, tmp_path):
    shutil.copytree(REPOSITORY / "tests/fixtures/format1-9c0ce03", tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("source", [*(f"models/{name}" for name in FINGERPRINTS), "pad", "keel"])
def test_each_gives_its_features(source):
    model, name = lp.Embedder(source, plugins=PLUGINS), Path(source).name
    assert model.fingerprint == FINGERPRINTS[name]
    np.testing.assert_allclose(model(IMAGES), np.load("features.npz")[name], atol=1e-4)


@pytest.mark.parametrize("run", ["pad", "keel"])
def test_the_runs_on_clip_are_exported_and_extended(run):
    lp.export(lp.Embedder(run, plugins=PLUGINS), folder="again")
    assert lp.Embedder("again").fingerprint == FINGERPRINTS[run]
    extended = lp.extend(run, "site1", plugins=PLUGINS)
    assert extended.setup["settings"]["train"]["precision"] == "fp32"
    assert extended.matrix.score(1, "site1") > 0


def test_a_run_without_a_probe_is_refused_after_an_edit_of_its_plugin():
    Path("plugin.py").write_text(Path("plugin.py").read_text() + "# Edited.")
    words = ["embed", "scatter", "site", "--output=f.npz", "--plugin=plugin.py"]
    assert "backbone stairs was edited" in bench(*words).stderr
    assert bench(*words, "--reuse-edited").exit_code == 0
