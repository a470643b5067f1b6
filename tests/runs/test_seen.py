"""Nobody is tested whom the model was trained on, by whatever road they come back."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import lreid_plugins as lp
from lreid_plugins.data.generated import write_site
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.splits import StoredSplit
from tests import scenes
from tests.helpers import TINY, bench, contents, leaks, people_table, tiny_domains

pytestmark = pytest.mark.slow


def record(camera, name, site="site"):
    frames = scenes.write_frames(f"frames-{site}-{camera}", camera)
    lp.import_tracks(scenes.write_mot("t.txt", scenes.boxes(camera)), frames, name, site)


def label(run, file, site="site", name=lambda row: row["person"]):
    """people.csv, with each row checked."""
    people_table(run, site, file)
    with Path(file).open() as proposed:
        rows = list(csv.DictReader(proposed))
    with Path(file).open("w") as checked:
        (writer := csv.DictWriter(checked, list(rows[0]))).writeheader()
        writer.writerows(row | {"person": name(row), "labelled_by": "me"} for row in rows)
    return file


def truth(row):
    return f"person {int(row['tracklet']) + ['door', 'hall', 'yard'].index(row['camera'])}"


@pytest.fixture
def two_cameras():
    record(1, "door")
    record(2, "hall")


@pytest.fixture
def learned(two_cameras, tiny):
    return lp.run("scatter", **tiny | {"domains": ["site"], "unseen": []}, output="run").folder


def people(run, domain, part):
    return {r.identity for r in StoredSplit.read(RunFolder(run).split(domain)).parts[part]}


def test_the_links_of_a_learned_site_train_but_do_not_test_or_give_a_threshold(learned):
    label(learned, "links.csv", name=truth)
    for command in ("threshold", "eval"):
        refused = bench(command, learned, "--domain=links.csv")
        assert (refused.exit_code, "label a later recording" in refused.stderr) == (2, True)
    assert lp.evaluate(lp.Embedder(learned, 0), "links.csv")[0].trained_people == 0

    done = bench("extend", learned, "--domain=links.csv")
    assert "no test people left that the model is not trained on" in done.stderr
    assert [step["scores"]["links"] for step in lp.load_result(learned).steps] == [None, None]
    assert len(people(learned, "links", "train")) == 17

    before, refused = contents(learned), bench("purge", learned, "--domain=site")
    assert (refused.exit_code, "--domain links" in refused.stderr) == (2, True)
    assert contents(learned) == before
    assert bench("purge", learned, "--domain=site", "--domain=links").exit_code == 0
    assert not any(b"crops/" in content for content in contents(learned).values())
    assert (list(Path("site/contact-sheets").iterdir()), len(scenes.crops("site"))) == ([], 192)


def test_a_later_recording_is_tested_although_links_names_people_anew(learned):
    label(learned, "links.csv")
    lp.extend(learned, "links.csv")
    record(31, "door", "later")
    record(32, "hall", "later")
    label(learned, "later.csv", "later")
    assert lp.extend(learned, "links=later.csv").matrix.score(3, "links-2") > 0
    assert people(learned, "links", "train") & people(learned, "links-2", "query")
    assert lp.find_threshold(learned, "links-2").fingerprint == lp.Embedder(learned).fingerprint


def test_people_keep_their_sides_when_a_camera_is_added_and_all_are_named_anew(
    two_cameras, tiny, finished
):
    label(finished.folder, "links.csv", name=truth)
    run = lp.run("scatter", **tiny | {"domains": ["links.csv"], "unseen": []}).folder
    record(3, "yard")
    label(run, "again.csv", name=lambda row: truth(row).replace("person ", "p"))
    assert lp.extend(run, "again.csv").matrix.score(2, "again") > 0
    lp.extend(run, "site")
    assert leaks(run) == set()
    assert 0 < len(people(run, "site", "train")) < 48


def test_within_one_run_and_in_a_hand_written_loop_too(two_cameras, tiny, finished):
    label(finished.folder, "links.csv", name=truth)
    result = lp.run("scatter", **tiny | {"domains": ["site", "links.csv"], "unseen": []})
    assert (leaks(result.folder), result.steps[1]["scores"]["links"]) == (set(), None)
    assert len(lp.make_benchmark(["site", "links.csv"]).test_stream[1].dataset) == 0
    with pytest.raises(lp.UserError, match="links is not unseen"):
        lp.run("scatter", **tiny | {"domains": ["site"], "unseen": ["links.csv"]})


def test_eval_leaves_out_the_people_that_either_model_was_trained_on(finished, sites):
    shutil.copytree(sites / "depot", "everyone/test")

    def scored(*flags):
        found = bench("eval", finished.folder, "--domain=everyone", "--json", *flags)
        return json.loads(found.stdout)

    assert (
        scored()["trained_people"] == scored("--step=1", "--against-step=2")["trained_people"] == 5
    )
    assert scored()["mAP"] == pytest.approx(finished.matrix.score(2, "depot"))
    assert scored("--step=1")["trained_people"] == 0


def test_a_run_that_starts_from_anothers_weights_knows_its_people(run_copy, tiny, sites):
    other_split = TINY | {"model.weights": str(run_copy), "data.split_seed": 1}
    child = lp.run("sft", **tiny | {"settings": other_split}).folder
    assert people(child, "plaza", "query") < people(run_copy, "plaza", "query")
    lp.purge(run_copy, "plaza")
    (found,) = lp.evaluate(child, sites / "night")
    assert found.unknown_sites == [f"plaza of {run_copy}"]


def test_after_a_purge_that_leaves_weights_it_says_that_it_could_not_check(run_copy, sites):
    lp.purge(run_copy, "plaza")
    for command in ("eval", "threshold", "extend"):
        assert "Could not check" in bench(command, run_copy, "--domain", sites / "night").stderr


def test_two_folders_of_one_name_are_one_site_only_if_the_user_says_so(tiny):
    write_site("demo-plaza", Path("london/crops"), 10)
    write_site("demo-depot", Path("paris/crops"), 10)
    run = lp.run("scatter", **tiny | {"domains": ["london/crops"], "unseen": []}).folder
    flags = ["extend", run, "--domain=paris/crops"]
    assert "crops=paris/crops" in bench(*flags).stderr
    assert lp.extend(run, "paris=paris/crops", output="two").seen == ["crops", "paris"]
    assert lp.extend(run, "crops=paris/crops", output="one").seen == ["crops", "crops-2"]


def test_one_name_or_image_in_train_and_test_is_no_silent_leak(tiny, sites):
    for split, site in (("train", "plaza"), ("test", "depot")):
        shutil.copytree(sites / site, f"own/{split}")
    own = tiny | {"domains": ["own"], "unseen": []}
    with pytest.raises(lp.UserError, match="splits_number_anew"):
        lp.run("scatter", **own)
    shutil.copy("own/train/0001/c1/0.png", "own/test/0007/c1/copy.png")
    run = lp.run("scatter", **own | {"settings": TINY | {"data.splits_number_anew": True}}).folder
    assert (leaks(run), len(people(run, "own", "query"))) == (set(), 9)


def test_the_gate_does_not_pass_over_a_site_that_it_cannot_score(learned, own_sites):
    lp.extend(learned, [own_sites / "plaza", own_sites / "depot"])
    shutil.rmtree(own_sites / "plaza")
    flags = ["eval", learned, "--against-step=3", "--json"]
    done = bench(*flags)
    assert (done.exit_code, json.loads(done.stdout)["unchecked"]) == (4, ["site", "plaza"])
    waivers = [["site"], ["site", "plaza"], ["typo"]]
    statuses = [bench(*flags, *(f"--waive={n}" for n in names)).exit_code for names in waivers]
    assert statuses == [4, 0, 2]


def test_a_track_may_have_the_name_of_a_test_person():
    (domain,) = tiny_domains(1)
    name = domain.query[0].identity
    tracks = [record._replace(identity=name, tracklet=name) for record in domain.train]
    benchmark = lp.make_benchmark([replace(domain, train=tracks, tracks={})])
    assert benchmark.train_stream[0].domain.train
