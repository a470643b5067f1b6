import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import lreid_plugins as lp
from lreid_plugins.models.affine import STRENGTH
from lreid_plugins.runs.map_fitter import MapFitter
from tests.helpers import bench, scores

pytestmark = pytest.mark.slow


def stored_map(run, name, **how):
    return lp.evaluate(run, name, stored_gallery=True, **how)[0].models[0].scores["mAP"]


def test_the_map_by_its_formula_and_it_changes_no_other_score(finished, sites, tiny, monkeypatch):
    paths = [sites / "depot" / record.path for record in lp.load_domain(sites / "depot").train]
    old, new = (
        F.normalize(lp.Embedder(finished.folder, t)(paths)).double().numpy() for t in (1, 2)
    )
    x, y = old - old.mean(0), new - new.mean(0)
    ridge = np.sqrt(STRENGTH * (x**2).sum() / 128) * np.eye(128)
    weight = np.linalg.lstsq(np.vstack([x, ridge]), np.vstack([y, ridge]))[0]
    probes = lp.Embedder(finished.folder, 1)(sorted(sites.glob("plaza/000[12]/*/*")))
    expected = (F.normalize(probes).numpy() - old.mean(0)) @ weight + new.mean(0)
    np.testing.assert_allclose(
        lp.upgrade(finished.folder, probes, from_step=1), expected, atol=1e-3
    )
    assert bench("upgrade", finished.folder, "--onnx=maps.onnx").exit_code == 0
    (found,) = onnxruntime.InferenceSession("maps.onnx").run(None, {"stored": probes.numpy()})
    np.testing.assert_allclose(found, expected, atol=1e-3)

    monkeypatch.setattr(MapFitter, "after_training_exp", lambda *_: None)
    without, whole = lp.run("aka", **tiny), scores(finished)
    assert whole["steps"][1].pop("stored") and scores(without) == whole
    assert without.matrix.seen_stored() is None
    with pytest.raises(lp.UserError, match="--fit"):
        stored_map(without.folder, "plaza", upgraded=True)
    assert "step 2" in bench("upgrade", without.folder, "--fit").stdout
    fitted = lp.load_result(without.folder).matrix.seen_stored()
    both = stored_map(finished.folder, "plaza", upgraded=True), finished.matrix.score(2, "depot")
    assert fitted == pytest.approx(finished.matrix.seen_stored(), abs=1e-3)
    assert finished.matrix.seen_stored() == pytest.approx(sum(both) / 2, abs=1e-3)


@pytest.mark.parametrize("strategy", ["sft", "scatter", "keel", "bi-c2r"])
def test_a_person_is_found_in_a_site_whose_images_are_gone(strategy, tiny, own_sites):
    plaza, gentle = own_sites / "plaza", tiny["settings"] | {"train.lr": 0.003}
    data = {"domains": [plaza, own_sites / "depot"], "unseen": [], "settings": gentle}
    # In so short a run, BatchNorm's statistics would outweigh the learning.
    data["settings"] = data["settings"] | {"model.backbone": "resnet-mini-gn"}
    run = lp.run(strategy, **tiny | data).folder
    gallery = lp.load_domain(plaza).gallery[::5]
    queries = [shutil.copy(plaza / record.path, f"{n}.png") for n, record in enumerate(gallery)]
    lp.embed(lp.Embedder(run, 1), queries, "old.npz")
    for site in data["domains"]:
        shutil.rmtree(site)
    lp.extend(run, own_sites / "night")

    def right():
        found = lp.search(run, queries, stored="plaza", top=1).values()
        return np.mean([m.person == r.identity for (m,), r in zip(found, gallery, strict=True)])

    assert right() > {"bi-c2r": 0.4, "sft": 0.6}.get(strategy, 0.8)  # Chance is 0.2.
    assert bench("upgrade", run, "old.npz", "--output=mid.npz", "--step=2").exit_code == 0
    upgraded = lp.upgrade(run, "old.npz")
    torch.testing.assert_close(lp.upgrade(run, "mid.npz"), upgraded, atol=2e-2, rtol=0)
    said = bench("purge", run, "--domain=depot").stdout
    assert ("maps that were fitted on the site remain" in said) == (strategy != "scatter")
    assert right() > 0.4
    assert bench("search", run, queries[0], "--stored=depot").exit_code == 2
    if strategy == "scatter":
        torch.testing.assert_close(
            lp.upgrade(run, "old.npz"), lp.embed(run, queries).features, atol=2e-2, rtol=0
        )


def test_features_of_another_run_or_step_or_width_are_refused(finished, tiny, sites):
    other = lp.run("sft", **tiny | {"domains": [sites / "night"]}).folder
    lp.embed(other, sites / "plaza/0001", "other.npz")
    lp.embed(finished.folder, sites / "plaza/0001", "new.npz")
    np.savez("bare.npz", features=np.ones((2, 5), np.float32))
    np.savez("pickled.npz", features=np.array([{}]))
    for flags, cause in [
        (["other.npz"], "another run"),
        (["new.npz", "--step=1"], "cannot be carried"),
        (["new.npz", "--from-step=1"], "from step 2"),
        (["bare.npz"], "--from-step"),
        (["bare.npz", "--from-step=1"], "rows of 128"),
        (["pickled.npz"], "plain arrays"),
    ]:
        assert cause in bench("upgrade", finished.folder, *flags, "--output=out.npz").stderr
    assert not Path("out.npz").exists()
    query = sites / "plaza/0001/c2/1.png"
    shown = json.loads(bench("search", finished.folder, query, "new.npz", "--json").stdout)
    assert shown["queries"][0]["matches"][0]["path"] == str(query)
