import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import lreid_plugins as lp
from lreid_plugins.inference.ranking import Rankings
from lreid_plugins.inference.test_sets import find_domain
from lreid_plugins.runs.assessment import difference
from lreid_plugins.store.arrays import read_arrays
from lreid_plugins.store.folder import RunFolder
from tests.helpers import bench, contents

pytestmark = pytest.mark.slow


def evaluated(*flags):
    return json.loads(bench("eval", *flags, "--json").stdout)


def test_every_form_of_an_image_gives_the_same_feature(finished, sites):
    embedder, path = lp.Embedder(finished.folder), sites / "plaza/0000/c1/0.png"
    image = Image.open(path)
    expected, array = embedder.embed(path), np.asarray(image)
    assert (embedder.step, expected.shape) == (2, (1, 128))
    forms = [str(path), image, pil_to_tensor(image), to_tensor(image)]
    torch.testing.assert_close(embedder.embed(forms), expected.expand(4, -1), atol=1e-4, rtol=1e-4)
    assert torch.equal(embedder.embed(array[None], channels="rgb"), expected)
    assert torch.equal(embedder.embed(array[..., ::-1], channels="bgr"), expected)
    assert not torch.equal(lp.Embedder(finished.folder, 1).embed(path), expected)
    for bad, cause in [
        (array, "channels="),
        (to_tensor(image) - 0.5, "Normalize"),
        ([], "no images"),
    ]:
        with pytest.raises(lp.UserError, match=cause):
            embedder.embed(bad)
    with pytest.raises(lp.UserError, match="0 to 2"):
        lp.Embedder(finished.folder, 3)


@pytest.mark.parametrize("step", [0, 1, 2])
def test_eval_gives_the_runs_own_score_for_any_step(finished, sites, step):
    for domain in ("depot", sites / "depot"):
        found = evaluated(finished.folder, "--domain", domain, "--step", step)
        assert found["mAP"] == pytest.approx(finished.matrix.score(step, "depot"))


def test_eval_with_reranking_on_a_new_domain(finished, sites):
    flags = [finished.folder, "--domain", sites / "night"]
    assert 0 < evaluated(*flags, "--rerank")["mAP"] != evaluated(*flags)["mAP"]
    assert "re-ranked" in bench("eval", *flags, "--rerank").stdout


def test_scoring_without_re_indexing_needs_no_gallery_image(tiny, own_sites, tmp_path):
    result = lp.run("sft", **tiny | {"domains": [own_sites / "plaza", own_sites / "depot"]})
    domain = lp.Domain.from_folder(own_sites / "plaza")
    paths = [[domain.root / r.path for r in side] for side in (domain.query, domain.gallery)]
    labels = [
        [r[field] for r in side] for field in (1, 2) for side in (domain.query, domain.gallery)
    ]
    old_gallery = lp.Embedder(result.folder, 1)(paths[1]).half()
    expected = lp.evaluate_retrieval(lp.Embedder(result.folder)(paths[0]), old_gallery, *labels).mAP
    for path in paths[1] + [domain.root / record.path for record in domain.train]:
        path.unlink()
    flags = [result.folder, "--domain=plaza", "--stored-gallery"]
    assert evaluated(*flags)["mAP"] == pytest.approx(expected, abs=1e-3)
    assert bench("eval", *flags[:2]).exit_code == 2
    shutil.move(domain.root, tmp_path / "today")
    assert evaluated(*flags, "--queries=today")["mAP"] == pytest.approx(expected, abs=1e-3)


def test_against_fails_only_on_a_drop_beyond_the_margin(finished):
    by_score = sorted(range(3), key=lambda step: finished.matrix.score(step, "plaza"))
    worst, best = by_score[0], by_score[-1]
    gap = finished.matrix.score(best, "plaza") - finished.matrix.score(worst, "plaza")

    def status(step, other, margin):
        steps = ["--step", step, "--against", finished.folder, "--against-step", other]
        return bench(
            "eval", finished.folder, "--domain=plaza", *steps, "--margin", margin
        ).exit_code

    assert [
        status(worst, best, 90 * gap),
        status(worst, best, 110 * gap),
        status(best, worst, 0),
    ] == [3, 0, 0]
    found = evaluated(finished.folder, "--domain=plaza", "--step", best, "--against-step", worst)[
        "difference"
    ]
    assert found["low"] < found["value"] == pytest.approx(gap)


def test_the_interval_is_over_identities():
    """Two people with fifty queries each are two observations, not a hundred."""
    new, old = (
        lp.RetrievalScores(0, None, 0, 0, ap) for ap in (np.arange(100) % 2.0, np.zeros(100))
    )
    found = difference(np.arange(100) % 2, new, old)
    assert (found.low, found.value, found.high) == (0, 0.5, 1)


def test_search_ranks_a_folder_as_it_is_now_and_keeps_nothing_of_it(run_copy, own_sites):
    gallery, query = own_sites / "plaza", own_sites / "plaza/0003/c1/0.png"
    query = shutil.copy(query, "query.png")
    shutil.move(gallery / "0003/c1/0.png", gallery / "twin.png")

    def search(*flags):
        shown = bench("search", run_copy, query, gallery, "--json", "--top=3", *flags)
        return json.loads(shown.stdout)["queries"][0]["matches"]

    before = contents(run_copy)
    matches = search()
    assert contents(run_copy) == before
    assert (matches[0]["path"], round(matches[0]["distance"], 5)) == (str(gallery / "twin.png"), 0)
    assert [m["distance"] for m in matches] == sorted(m["distance"] for m in matches)
    assert search("--picture=matches.png") == matches
    assert Image.open("matches.png").width > 100
    shutil.copy(own_sites / "night/0000/c1/0.png", gallery / "twin.png")
    assert [m["path"] for m in search()[:2]] == [m["path"] for m in matches[1:]]


def test_threshold_by_hand():
    # Different people lie 4, 5, 7, 8, 12, 15, 19 and 20 apart; the same person 1 and 3.
    features, people = np.array([[0.0], [1], [5], [8], [20]]), ["a", "a", "b", "b", "c"]
    found = lp.pick_threshold(features, people, 0.3, distance="euclidean")
    assert (found.distance, found.false_match_rate, found.true_match_rate) == (7, 0.25, 1)
    with pytest.raises(lp.UserError, match="more labelled images"):
        lp.pick_threshold(features, people, 0.01)


def test_an_onnx_model_works_from_its_metadata_alone(finished, sites):
    assert bench("export", finished.folder, "--onnx=model.onnx", "--for=torch").exit_code == 0
    runtime = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    how = json.loads(runtime.get_modelmeta().custom_metadata_map["preprocessing"])
    paths = sorted((sites / "plaza").rglob("*.png"))[:5]
    size, resampling = (how["width"], how["height"]), Image.Resampling[how["resize"].upper()]
    pixels = np.stack([Image.open(path).resize(size, resampling) for path in paths])
    batch = ((pixels * how["scale"] - how["mean"]) / how["std"]).transpose(0, 3, 1, 2)
    (features,) = runtime.run(None, {"images": batch.astype(np.float32)})
    np.testing.assert_allclose(features, lp.Embedder(finished.folder)(paths), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["dkp", "krkc"])
def test_a_methods_own_test_feature_is_scored_again_and_exported(name, tiny, sites):
    result = lp.run(name, **tiny)
    assert evaluated(result.folder, "--domain", sites / "depot")["mAP"] == pytest.approx(
        result.matrix.score(2, "depot")
    )
    assert bench("export", result.folder, "--onnx=model.onnx", "--for=torch").exit_code == 0


def test_an_empty_crop_is_named(finished):
    frame = np.zeros((40, 40, 3), np.uint8)
    for empty in (frame[5:5], torch.zeros(3, 4, 0), Image.new("RGB", (0, 4))):
        with pytest.raises(lp.UserError, match=r"Image 1 .*is empty"):
            lp.Embedder(finished.folder).embed([frame, empty], channels="bgr")


def test_eval_takes_several_domains_and_a_plugins_metric(finished, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import lreid_plugins as lp\n@lp.hookimpl\ndef lreid_metrics():\n"
        "    return [lp.MetricSpec('width', '', lambda found: found.features.shape[1])]"
    )
    found = evaluated(finished.folder, "--domain=plaza", "--domain=depot", "--plugin=mine.py")
    assert [(each["domain"], each["mAP"], each["width"]) for each in found["domains"]] == [
        (name, pytest.approx(finished.matrix.score(2, name)), 128) for name in ("plaza", "depot")
    ]


def test_no_command_writes_over_its_input_or_a_runs_files(run_copy, own_sites, tmp_path):
    gallery, query = own_sites / "plaza", own_sites / "night/0000/c1/0.png"
    (tmp_path / "link.png").symlink_to(query)
    before = contents(tmp_path)
    for target in (query, "link.png", gallery / "0001/c1/0.png", run_copy / "results.json"):
        assert bench("search", run_copy, query, gallery, "--picture", target).exit_code == 2
    for flags in (["--onnx", run_copy / "checkpoints/step-1.pt"], ["--onnx=a", "--torchreid=./a"]):
        assert bench("export", run_copy, "--for=torch", *flags).exit_code == 2
    assert contents(tmp_path) == before


def test_search_names_and_skips_a_bad_image_and_keeps_the_rest(run_copy, own_sites):
    (own_sites / "plaza/0001/c1/0.png").write_bytes(b"damaged")
    flags = ["search", run_copy, own_sites / "night/0000/c1/0.png", own_sites / "plaza", "--top=99"]
    first = bench(*flags)
    assert "0001/c1/0.png: not a whole image" in first.stderr
    assert (first.exit_code, len(first.stdout.splitlines())) == (0, 1 + 89)


def test_a_step_that_diverged_is_passed_over(run_copy, sites):
    state = torch.load(run_copy / "checkpoints/step-2.pt")
    state["model"]["backbone.0.weight"].fill_(torch.nan)
    torch.save(state, run_copy / "checkpoints/step-3.pt")
    flags = ["search", run_copy, sites / "night/0000/c1/0.png", sites / "night/0000", "--json"]
    shown = bench(*flags)
    assert "Step 3 was never scored. Using step 2" in shown.stderr
    assert json.loads(shown.stdout)["queries"][0]["matches"][0]["distance"] < 1e-5
    assert (bench(*flags, "--step=3").exit_code, lp.Embedder(run_copy).step) == (2, 2)


def test_ranked_matches_show_each_querys_ap(finished):
    embedder = lp.Embedder(finished.folder)
    stored = read_arrays(RunFolder(finished.folder).precisions(2, "campus"))["precisions"]
    rankings = Rankings(embedder, find_domain(embedder, "campus", None))
    for place, precision in enumerate(stored):
        query, *matches = rankings.row(place)
        assert query.caption == f"query\nAP {100 * precision:.1f}"
        assert matches[0].correct or precision < 1
    assert [stored[place] for place in rankings.worst_queries(2)] == sorted(stored)[:2]
