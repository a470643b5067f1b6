import shutil
from pathlib import Path

import pytest

import lreid_plugins as lp
from tests.helpers import bench, contents, scores
from tests.runs.test_resume import stop_early


def test_with_output_the_original_is_untouched(run_copy, sites, tiny):
    before = contents(run_copy)
    assert bench("extend", run_copy, "--domain", sites / "night", "--output=longer").exit_code == 0
    assert contents(run_copy) == before
    at_once = lp.run("aka", **tiny | {"domains": [*tiny["domains"], sites / "night"]})
    assert scores(lp.load_result("longer")) == scores(at_once)
    assert contents("longer/features") == contents(at_once.folder / "features")


def test_domains_whose_images_are_gone_are_null(tiny, own_sites):
    data = {"domains": [own_sites / "plaza"], "unseen": [own_sites / "campus"]}
    first = lp.run("lwf", **tiny | data, output="run")
    shutil.rmtree(own_sites / "plaza")
    shutil.rmtree(own_sites / "campus")
    result = lp.extend("run", own_sites / "depot")
    assert result.matrix.score(1, "plaza") == first.matrix.score(1, "plaza")
    assert result.steps[1]["scores"]["plaza"] is result.steps[1]["scores"]["campus"] is None
    assert result.summary["mAP"]["seen"] is result.summary["mAP"]["unseen_pooled"] is None
    assert result.matrix.score(2, "depot") > 0


def test_a_new_data_root_does_not_lose_the_earlier_domains(tiny, sites, tmp_path):
    lp.run("sft", **tiny, data_root=sites, output="run")
    result = lp.extend("run", sites / "night", data_root=tmp_path)
    assert None not in result.steps[2]["scores"].values()


def test_a_lost_model_of_an_earlier_step_only_makes_its_new_cell_null(run_copy, sites):
    (run_copy / "checkpoints/step-1.pt").unlink()
    matrix = lp.extend(run_copy, sites / "night").matrix
    assert [matrix.score(step, "night") is None for step in range(4)] == [False, True, False, False]


def test_refusals_change_nothing(run_copy, sites, tiny):
    before = contents(run_copy)
    for domain, cause in [
        (sites / "plaza", "already has"),
        (sites / "campus", "already has"),
        ("no/", "no folder"),
    ]:
        with pytest.raises(lp.UserError, match=cause):
            lp.extend(run_copy, domain)
    assert contents(run_copy) == before
    with pytest.raises(lp.UserError, match="unfinished"):
        lp.extend(stop_early("aka", tiny, 3).path, sites / "night")


def test_an_interrupted_extension_harms_nothing_and_can_be_replaced(run_copy, finished, sites):
    before = contents(run_copy)
    with pytest.raises(lp.Interrupted):
        lp.extend(run_copy, f"wrong={sites / 'plaza'}", max_time=0)
    with pytest.raises(lp.Interrupted):
        lp.resume(run_copy, max_time=0)
    after = contents(run_copy)
    assert {path.name for path in before if before[path] != after[path]} == {
        "run.json",
        "losses.csv",
    }
    expected = lp.extend(finished.folder, sites / "night", output="clean")
    assert scores(lp.extend(run_copy, sites / "night")) == scores(expected)
    assert len(list(run_copy.glob("splits/*"))) == 4


def stopped_in_its_second_domain(run, sites):
    with pytest.raises(lp.Interrupted):
        lp.extend(run, [f"a={sites / 'night'}", f"b={sites / 'plaza'}"], max_time=0)
    while lp.load_result(run).matrix.steps < 3:
        with pytest.raises(lp.Interrupted):
            lp.resume(run, max_time=0)
    return run


def test_a_stopped_extension_by_two_domains_is_resumed_or_replaced(run_copy, finished, sites):
    twin = shutil.copytree(stopped_in_its_second_domain(run_copy, sites), "twin")
    assert lp.resume(twin).seen == ["plaza", "depot", "a", "b"]
    clean = lp.extend(finished.folder, f"b={sites / 'night'}", output="clean")
    assert scores(lp.extend(run_copy, f"b={sites / 'night'}")) == scores(clean)
    assert contents(run_copy / "features").keys() == contents("clean/features").keys()


def test_the_copy_of_a_read_only_run_can_be_written_to(run_copy, sites):
    for path in (run_copy, *run_copy.rglob("*")):
        path.chmod(0o555)
    assert lp.extend(run_copy, sites / "night", output="copy2").finished
    assert all(path.stat().st_mode & 0o200 for path in Path("copy2").rglob("*"))
