import csv
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.strategies.scatter import gathering
from lreid_plugins.tracks.linking import Candidates, Span, _joined, link
from tests import scenes
from tests.helpers import bench, people_table, scores, tiny_domains, tiny_trainer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracks")
    scenes.write_cameras(folder)
    for name in ("door", "hall"):
        lp.import_tracks(folder / f"{name}.txt", folder / f"{name}.mp4", name, folder / "site")
    return folder / "site"


def test_links_find_the_people_and_never_join_tracks_that_overlap():
    people, cameras = torch.arange(90) % 30, torch.arange(90) // 30
    features = torch.randn(30, 16)[people] + 0.05 * torch.randn(90, 16)
    found = torch.tensor(link(features, cameras, [None] * 90))
    joined = found[:, None] == found
    assert not (joined & (people[:, None] != people)).any()
    assert len(found.unique()) <= 40

    # Tracks 0 and 1 are in one camera, and both are linked to track 2.
    links = Candidates(*map(torch.tensor, ([0, 1], [2, 2], [1.0, 1.0], [0.9, 0.8])))
    for second, people in [
        (("a", 6, 9), [0, 0, 0]),
        (("a", 5, 9), [0, 1, 0]),
        (("a/2", 5, 9), [0, 0, 0]),
    ]:
        spans = [Span("a", 1, 5), Span(*second), Span("b", 1, 9)]
        assert _joined(torch.ones(3, 1), links, spans).tolist() == people


def test_a_track_sites_statistics_by_their_formula(monkeypatch):
    monkeypatch.setattr(gathering, "CHUNK", 5)
    tracks = torch.randperm(24) % 8
    people, cameras = torch.tensor([0, 1, 2, 3, 0, 1, 4, 5])[tracks], tracks // 4
    gatherer, rows = gathering.TrackGatherer(people, tracks, cameras), torch.randn(24, 3)
    for chosen in gatherer.chunks():
        gatherer.add(rows[chosen], chosen)
    found, x = gatherer.finish(), rows.double().numpy()

    def means(groups):
        return np.array([x[groups == group].mean(0) for group in groups])

    parts = x - means(tracks), means(tracks) - means(people), means(cameras) - x.mean(0)
    expected = sum(w * p.T @ p for w, p in zip((1 / 16, 1.5 / 6, 1 / 24), parts, strict=True))
    np.testing.assert_allclose(found.within, expected, atol=1e-5)
    assert found.freedom == 6


@pytest.mark.parametrize("strategy", ["scatter", "dkp", "joint"])
def test_a_run_learns_a_track_site_and_then_a_labelled_one(strategy, tiny, site, sites):
    data = {"domains": [site, sites / "depot"]}
    result = lp.run(strategy, **tiny | data)
    assert result.steps[-1]["scores"]["site"] is None
    assert result.steps[-1]["scores"]["depot"]["mAP"] > 0
    assert 16 + 5 < lp.Embedder(result.folder).module.network.num_identities < 32 + 5
    with pytest.raises(lp.Interrupted):
        lp.run(strategy, **tiny | data, output="run", max_time=0)
    assert scores(lp.resume("run")) == scores(result)
    assert "Results" in bench("resume", "run").stdout


def test_a_hand_written_loop_trains_on_the_links_in_order(site):
    benchmark = lp.make_benchmark([site, *tiny_domains(2)], image_size="32x16")
    (trainer := tiny_trainer("lwf")).train(benchmark.train_stream[0])
    people = trainer.model.num_identities
    with pytest.raises(lp.UserError, match="once and in order"):
        trainer.train(benchmark.train_stream[2])
    trainer.train(benchmark.train_stream[1:])
    assert people < 32 == len(benchmark.train_stream[0].classes_in_this_experience)
    assert trainer.model.num_identities == people + 12


def test_guessed_people_are_marked_and_once_corrected_are_person_labels(finished, tiny, site):
    of_site = tiny | {"domains": [site], "settings": {"model.weights": "none"}}
    people_table(lp.run("scatter", **of_site).folder, site, "out/links.csv")
    with Path("out/links.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), {row["labelled_by"] for row in rows}) == (32, {"model-labelled"})
    assert lp.load_domain("out/links.csv").variant == "model-labelled"
    truth = {id(r): int(r["tracklet"]) + (r["camera"] == "hall") for r in rows}
    pairs = [(a, b) for a, b in pairwise(rows) if a["person"] == b["person"]]
    assert sum(truth[id(a)] == truth[id(b)] for a, b in pairs) > max(3, 0.7 * len(pairs))

    with Path("out/links.csv").open("w", encoding="utf-16") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(r | {"person": truth[id(r)], "labelled_by": "me"} for r in rows[1:])
    domain = lp.load_domain("out/links.csv")
    records = [*domain.train, *domain.test]
    assert (len(records), domain.variant, domain.is_track_site) == (31 * 6, "", False)
    assert all(
        int(r.identity) == int(r.tracklet.split("/")[1]) + (r.camera == "hall") for r in records
    )
    assert lp.evaluate(finished.folder, "out/links.csv")[0].models[0].scores["mAP"] > 0


def test_search_gives_one_result_for_each_track(run_copy, site):
    query = sorted(site.glob("crops/hall*/0003/*"))[2]
    shown = bench("search", run_copy, query, site, "--tracks", "--top=99", "--json")
    matches = json.loads(shown.stdout)["queries"][0]["matches"]
    assert len({(m["camera"], m["tracklet"]) for m in matches}) == len(matches) == 32
    (own,) = [m for m in matches if m["path"] == str(query)]
    unit = torch.nn.functional.normalize(lp.embed(run_copy, query.parent).features)
    assert own["distance"] == pytest.approx(
        1 - torch.cosine_similarity(unit[2], unit.mean(0), 0).item(), abs=1e-5
    )
    assert len(lp.search(run_copy, query, site / "crops", top=99, tracks=True)[query]) == 32
    with pytest.raises(lp.UserError, match="shows no tracks"):
        lp.search(run_copy, query, query.parent, tracks=True)


@pytest.mark.parametrize(
    ("row", "cause"),
    [("b.png,,c1,,2", "no camera and tracklet"), ("b.png,ann,c1,1,", "label all rows or none")],
)
def test_a_half_labelled_manifest_is_refused(row, cause):
    Path("m.csv").write_text(f"path,person,camera,tracklet,note\na.png,,c1,1,\n{row}\n")
    with pytest.raises(lp.UserError, match=cause):
        lp.load_domain("m.csv")
