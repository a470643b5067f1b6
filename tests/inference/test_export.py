"""A model that leaves gives the right features, and says how to use them."""

import json
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torchreid import models, utils

import lreid_plugins as lp
from tests.helpers import TINY, bench

pytestmark = pytest.mark.slow


def test_a_graph_needs_its_consumer(finished):
    refused = bench("export", finished.folder, "--onnx=m.onnx")
    assert (refused.exit_code, "--for torch|" in refused.stderr, Path("m.onnx").exists()) == (
        2,
        True,
        False,
    )


def test_an_exported_graphs_descriptors_are_upgraded_and_its_features_are_not(run_of, sites):
    run, paths = run_of("scatter").folder, sorted(sites.glob("plaza/*/c1/0.png"))
    assert (
        bench("export", run, "--step=1", "--onnx=m.onnx", "--for=opencv", "--descriptors").exit_code
        == 0
    )
    pixels = np.stack([Image.open(path) for path in paths])[..., ::-1].copy()
    outputs = onnxruntime.InferenceSession("m.onnx").run(
        ["features", "descriptors"], {"images": pixels}
    )
    np.save("features.npy", outputs[0])
    np.save("descriptors.npy", outputs[1])
    flags = ["--from-step=1", "--output=new.npz"]
    assert "export --descriptors" in bench("upgrade", run, "features.npy", *flags).stderr
    assert bench("upgrade", run, "descriptors.npy", *flags).exit_code == 0
    upgraded = torch.from_numpy(np.load("new.npz")["features"])
    assert F.cosine_similarity(upgraded, lp.Embedder(run)(paths)).min() > 0.99


def trained(tiny, strategy, backbone, **more):
    settings = TINY | {"model.backbone": backbone, "train.epochs": 1, "data.image_size": "64x32"}
    data = {"settings": settings | more, "domains": tiny["domains"][:1], "unseen": []}
    return lp.run(strategy, **tiny | data).folder


@pytest.mark.parametrize("backbone", ["resnet18", "osnet_x0_25"])
def test_plain_torchreid_gives_the_runs_features(backbone, tiny):
    run, images = trained(tiny, "sft", backbone), torch.randn(2, 3, 64, 32)
    assert bench("export", run, "--torchreid=backbone.pth").exit_code == 0
    theirs = models.build_model(backbone, 9, pretrained=False).eval()
    utils.load_pretrained_weights(theirs, "backbone.pth")
    ours = lp.Embedder(run).module.network.outputs(images).pooled
    padded = F.pad(ours, (0, 512 - ours.shape[1]))
    torch.testing.assert_close(theirs(images), padded, atol=1e-4, rtol=1e-3)


def test_what_torchreid_would_compute_otherwise_is_refused(tiny, finished):
    strided = trained(tiny, "sft", "resnet18", **{"model.last_stride": 1})
    for run in (finished.folder, strided, trained(tiny, "scatter", "osnet_x0_25")):
        assert "--onnx instead" in bench("export", run, "--torchreid=b.pth").stderr
    assert not Path("b.pth").exists()


@pytest.mark.parametrize(
    ("consumer", "backbone"), [("ultralytics", "resnet-mini"), ("boxmot", "timm/test_vit")]
)
def test_a_tracker_gets_its_threshold_in_its_own_units(consumer, backbone, tiny, sites):
    run, records = trained(tiny, "scatter", backbone), lp.load_domain(sites / "plaza").test
    said = bench("export", run, "--onnx=m.onnx", "--for", consumer).stdout
    threshold = float(re.search(r"appearance_thresh: (\S+)", said)[1])
    features = lp.Embedder(run)([sites / "plaza" / record.path for record in records])
    pairs = combinations(zip(records, features, strict=True), 2)
    gaps = np.array(
        [1 - x @ y for (a, x), (b, y) in pairs if a.camera == b.camera and a.identity != b.identity]
    )
    # As each tracker's BoT-SORT applies it.
    passing = gaps / 2 <= 1 - threshold if consumer == "ultralytics" else gaps <= threshold
    assert passing.mean() == pytest.approx(0.01, abs=0.004)
    if consumer == "boxmot":
        assert "Shape" not in {node.op_type for node in onnx.load("m.onnx").graph.node}


def test_a_threshold_gives_the_rate_for_a_gallery(finished):
    # Of the strangers only a and b are near each other. Each meets 7 strangers, but g only 6.
    features = np.array([[0.0], [1], [100], [300], [600], [1000], [5000], [5002]])
    people = [*"abcdefgg"]
    rates = [
        lp.pick_threshold(features, people, 0.05, distance="euclidean", gallery_size=size)
        for size in (1, 7, 14)
    ]
    assert rates[0].false_match_rate == 1 / 27
    found = [each.gallery_false_match_rate for each in rates]
    assert found == pytest.approx([2 / 8 / 7, 2 / 6, 1 - (4 / 6) ** 2])
    shown = json.loads(bench("threshold", finished.folder, "--domain=campus", "--json").stdout)
    assert (shown["across_cameras"], shown["fingerprint"]) == (
        True,
        lp.Embedder(finished.folder).fingerprint,
    )


@pytest.mark.parametrize("strategy", ["aka", "scatter"])
def test_joined_and_bare_arrays_are_searched_and_compared(strategy, run_of, sites):
    run, query = run_of(strategy).folder, sites / "plaza/0002/c1/0.png"
    parts = [
        lp.embed(run, sites / f"plaza/000{n}", f"{n}.npz") and np.load(f"{n}.npz") for n in (1, 2)
    ]
    joined = {
        name: np.concatenate([np.atleast_1d(part[name]) for part in parts]) for name in parts[0]
    }
    np.savez("all.npz", **joined)
    np.savez("some.npz", features=joined["features"], paths=joined["paths"])
    np.save("bare.npy", joined["features"])

    def best(file, *flags):
        return json.loads(bench("search", run, query, file, "--json", *flags).stdout)["queries"][0][
            "matches"
        ][0]["path"]

    assert "--from-step" in bench("search", run, query, "some.npz").stderr
    assert best("all.npz") == best("some.npz", "--from-step=2") == str(query)
    assert best("bare.npy", "--from-step=2") == "9"
    distances = lp.Embedder(run).distances(joined["features"][9], joined["features"])
    assert (distances.shape, distances.argmin()) == ((1, 18), 9)
