import shutil
from pathlib import Path

import pytest

import lreid_plugins as lp
from lreid_plugins.data.generated import write_site
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.splits import StoredSplit
from tests.helpers import bench, contents, scores
from tests.runs.test_resume import stop_early

pytestmark = pytest.mark.slow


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
    assert scores(lp.extend(run_copy, f"b={sites / 'night'}", discard_unfinished=True)) == scores(
        clean
    )
    assert contents(run_copy / "features").keys() == contents("clean/features").keys()


def test_the_copy_of_a_read_only_run_can_be_written_to(run_copy, sites):
    for path in (run_copy, *run_copy.rglob("*")):
        path.chmod(0o555)
    assert lp.extend(run_copy, sites / "night", output="copy2").finished
    assert all(path.stat().st_mode & 0o200 for path in Path("copy2").rglob("*"))


@pytest.mark.parametrize("strategy", ["aka", "lwf", "ewc+scatter"])
def test_a_branch_equals_a_run_that_was_planned_so(strategy, tiny, run_of, sites):
    run = run_of(strategy).folder
    before = contents(run)
    with pytest.raises(lp.UserError, match="--output"):
        lp.extend(run, sites / "night", step=1)
    branch = lp.extend(run, sites / "night", step=1, output="branch")
    planned = lp.run(strategy, **tiny | {"domains": [sites / "plaza", sites / "night"]})
    assert (scores(branch), contents(run)) == (scores(planned), before)
    assert contents("branch/features") == contents(planned.folder / "features")
    assert Path("branch/losses.csv").read_text() == (planned.folder / "losses.csv").read_text()
    assert not any(b"depot" in content for content in contents("branch").values())


def test_a_branch_without_the_methods_state_is_refused(run_copy, sites):
    (run_copy / "checkpoints/branch-1.pt").unlink()
    with pytest.raises(lp.UserError, match="state of aka"):
        lp.extend(run_copy, sites / "night", step=1, output="branch")


def test_settings_hold_for_their_own_extension_alone_also_when_it_is_resumed(run_copy, sites):
    for setting in ("model.pooling=gem", "aka.vertices=8", "lwf.weight=1", "train.epoch=1"):
        assert (
            bench("extend", run_copy, "--domain", sites / "night", "--set", setting).exit_code == 2
        )
    with pytest.raises(lp.Interrupted):
        lp.extend(run_copy, sites / "night", settings={"train.epochs": "3"}, max_time=0)
    assert lp.resume(run_copy).setup["step_settings"] == {"night": {"train.epochs": "3"}}
    lp.extend(run_copy, f"other={sites / 'campus'}")
    last_epochs = {row[0]: row[2] for row in (run_copy / "losses.csv").read_text().split()[1:]}
    assert last_epochs == {"1": "2", "2": "2", "3": "3", "4": "2"}


def test_new_data_for_a_site_keeps_its_people_on_their_sides(run_copy, sites):
    write_site("demo-plaza", Path("plaza"), people=24)
    first, fresh = lp.load_domain(sites / "plaza"), lp.load_domain("plaza", split_seed=1)
    assert identities_of(first.test) & identities_of(fresh.train)
    result = lp.extend(run_copy, "./plaza", settings={"data.split_seed": 1})
    assert result.seen == ["plaza", "depot", "plaza-2"]
    parts = StoredSplit.read(RunFolder(run_copy).split("plaza-2")).parts
    assert identities_of(first.test) <= identities_of(parts["gallery"]) - identities_of(
        parts["train"]
    )
    assert identities_of(first.train) <= identities_of(parts["train"])
    lp.purge(run_copy, "plaza")
    assert len(list(run_copy.glob("splits/*"))) == 2


def identities_of(records):
    return {record.identity for record in records}
