from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import lreid_plugins as lp
from lreid_plugins.compute import onnx_engine
from tests.helpers import TINY_FLAGS, bench


def test_onnx_gives_the_same_features_and_int8_nearly(run_copy, sites, monkeypatch):
    paths, plain = sorted(sites.glob("plaza/*/c1/0.png")), lp.Embedder(run_copy)
    onnx, expected = lp.Embedder(run_copy, engine="onnx"), plain(paths)
    torch.testing.assert_close(onnx(paths), expected, atol=1e-3, rtol=1e-3)
    int8 = lp.Embedder(run_copy, engine="onnx-int8", calibration=sites / "depot")
    assert plain.fingerprint == onnx.fingerprint != int8.fingerprint
    assert 0.95 < F.cosine_similarity(int8(paths), expected).min() < 1 - 1e-6

    monkeypatch.setattr(onnx_engine, "graph_of", None)  # The run has kept the graph.
    flags = ["embed", run_copy, paths[0], "--output=f.npz"]
    assert [bench(*flags, f"--engine={e}").exit_code for e in ("onnx", "onnx-int8", "x")] == [
        0,
        2,
        2,
    ]
    lp.purge(run_copy, "plaza")
    assert not list(Path(run_copy).rglob("engine-*"))


def test_a_run_on_the_engine_follows_its_changing_weights(tiny, sites):
    data = tiny | {"domains": [sites / "plaza"], "unseen": []}
    expected = lp.run("sft", **data).matrix
    flags = ["--strategy=sft", "--domain", sites / "plaza", *TINY_FLAGS, "--output=run"]
    assert bench(*flags, "--engine=onnx").exit_code == 0
    assert lp.load_result("run").setup["settings"]["eval"]["engine"] == "onnx"
    found = lp.load_result("run").matrix
    assert expected.score(0, "plaza") != pytest.approx(expected.score(1, "plaza"), abs=2e-3)
    for step in (0, 1):
        assert found.score(step, "plaza") == pytest.approx(expected.score(step, "plaza"), abs=1e-3)
