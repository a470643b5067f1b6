import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lreid_plugins as lp
from lreid_plugins.galleries import nearest
from tests.helpers import bench

pytestmark = pytest.mark.slow


def test_embed_names_and_skips_a_bad_file(finished, own_sites):
    folder = own_sites / "plaza/0001"
    (folder / "c1/0.png").write_bytes(b"damaged")
    done = bench("embed", finished.folder, folder, folder / "c2/0.png", "--output=f.npz")
    assert (done.exit_code, "c1/0.png: not a whole image" in done.stderr) == (0, True)
    stored = np.load("f.npz")
    assert (stored["features"].dtype, len(stored["paths"])) == (np.float32, 8)
    np.testing.assert_array_equal(
        stored["features"], lp.Embedder(finished.folder)([*stored["paths"]])
    )
    assert bench("embed", finished.folder, folder, "--output", folder / "c2/0.png").exit_code == 2


def test_a_threshold_counts_only_pairs_from_different_cameras(finished, sites):
    features, people, cameras = np.array([[0.0], [10], [1], [13]]), [*"aabb"], [1, 2, 1, 2]
    found = lp.pick_threshold(features, people, 0.5, cameras=cameras, distance="euclidean")
    assert (found.distance, found.false_match_rate, found.true_match_rate) == (13, 0.5, 1)

    shown = bench(
        "threshold", finished.folder, "--domain=campus", "--false-match-rate=0.05", "--json"
    )
    limit, records = json.loads(shown.stdout), lp.load_domain(sites / "campus").test
    unit = F.normalize(lp.Embedder(finished.folder)([sites / "campus" / r.path for r in records]))
    pairs = [[a.camera != b.camera and a.identity != b.identity for b in records] for a in records]
    passing = (1 - unit @ unit.T)[torch.tensor(pairs)] < limit["distance"] - 1e-6
    assert 0.04 < passing.double().mean() == pytest.approx(limit["false_match_rate"])


def test_the_gate_checks_every_site_and_names_those_that_it_cannot(tiny, own_sites):
    result = lp.run("sft", **tiny | {"domains": [own_sites / "plaza", own_sites / "depot"]})
    shutil.rmtree(own_sites / "plaza")
    flags = ["eval", result.folder, "--json", "--margin=0", "--waive=plaza"]
    done = [bench(*flags, f"--step={a}", f"--against-step={2 - a}") for a in (0, 2)]
    found = json.loads(done[1].stdout)
    assert ([d["domain"] for d in found["domains"]], found["unchecked"]) == (
        ["depot", "campus"],
        ["plaza"],
    )
    gaps = [result.matrix.score(2, d) - result.matrix.score(0, d) for d in ("depot", "campus")]
    assert [d["difference"]["value"] for d in found["domains"]] == pytest.approx(gaps)
    assert [each.exit_code for each in done] == [3 * (max(gaps) > 0), 3 * (min(gaps) < 0)]


@pytest.mark.parametrize("consumer", ["ultralytics", "boxmot", "opencv"])
def test_a_graph_takes_what_its_consumer_feeds_it(consumer, finished, sites):
    assert bench("export", finished.folder, "--onnx=m.onnx", "--for", consumer).exit_code == 0
    session, paths = onnxruntime.InferenceSession("m.onnx"), sorted(sites.glob("plaza/*/c1/0.png"))
    pixels = np.stack([Image.open(path) for path in paths])
    batch = np.ascontiguousarray(pixels[..., ::-1])
    if consumer != "opencv":
        rgb = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
        rgb = F.interpolate(rgb, session.get_inputs()[0].shape[2:], mode="bilinear")
        batch = (rgb / 255 if consumer == "ultralytics" else lp.normalise(rgb)).numpy()
    (found,) = session.run(None, {"images": batch})
    expected = lp.Embedder(finished.folder)(paths)
    centre = expected.mean(0)  # So weak a model's features are all nearly parallel.
    assert F.cosine_similarity(torch.from_numpy(found) - centre, expected - centre).min() > 0.99


@given(st.integers(1, 40), st.integers(1, 12), st.sampled_from(["cosine", "euclidean"]))
def test_the_nearest_rows_are_exact_across_blocks_and_ties(size, top, distance):
    generator = torch.Generator().manual_seed(size)
    gallery = torch.eye(4)[torch.randint(4, (size,), generator=generator)] * 2
    queries = torch.rand(5, 4, generator=generator)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nearest, "GALLERY_BLOCK", 7)
        patch.setattr(nearest, "QUERY_BLOCK", 2)
        patch.setattr(nearest, "FEW_QUERIES", 2)  # The last query alone takes the other product.
        distances, rows = nearest.nearest(queries, gallery, top, distance)
    x, y = queries.double().numpy(), gallery.double().numpy()
    whole = np.linalg.norm(x[:, None] - y, axis=2)
    if distance == "cosine":
        whole = 1 - x @ y.T / 2 / np.linalg.norm(x, axis=1, keepdims=True)
    np.testing.assert_array_equal(rows, whole.argsort(1, kind="stable")[:, :top])
    np.testing.assert_allclose(distances, np.sort(whole)[:, :top], atol=1e-5)
