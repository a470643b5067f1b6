"""Nothing goes stale, and nothing is lost unasked."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.runs import extension
from lreid_plugins.store.folder import RunFolder
from tests.helpers import bench, contents, picture
from tests.runs.test_extend import stopped_in_its_second_domain

pytestmark = pytest.mark.slow


@pytest.fixture
def run(run_of):
    return Path(shutil.copytree(run_of("scatter").folder, "run"))


def evaluated(run, domain, step=None, **how):
    return lp.evaluate(lp.Embedder(run, step), domain, **how)[0].models[0].scores["mAP"]


@pytest.mark.parametrize("method", ["scatter", "keel"])
def test_an_option_that_invalidates_earlier_statistics_is_refused(method, run_of, sites):
    with pytest.raises(lp.UserError, match=f"{method}.focus"):
        lp.extend(
            run_of(method).folder, sites / "night", settings={f"{method}.focus": 3}, output="o"
        )


def test_a_step_keeps_its_own_options_through_a_purge_and_its_scores_follow(run, sites):
    before = lp.extend(run, sites / "night", settings={"scatter.width": 8})
    lp.purge(run, "plaza")
    image, after = sites / "night/0000/c1/0.png", lp.load_result(run)
    widths = [lp.Embedder(run, step)(image).shape[1] for step in (2, 3)]
    assert widths == [after.setup["options"]["scatter"]["width"], 8]
    for step, domain in [(2, "depot"), (3, "depot"), (3, "campus")]:
        assert evaluated(run, domain, step) == pytest.approx(after.matrix.score(step, domain))
    assert after.matrix.score(3, "depot") != before.matrix.score(3, "depot")
    assert (after.matrix.score(3, "plaza"), after.matrix.as_learned()) == (None, before.matrix)


def test_a_study_keeps_its_table_when_its_data_is_purged(tiny):
    before = lp.compare("scatter", **tiny, output="study").results[0].summary
    lp.purge("study", "plaza")
    assert lp.load_study("study").results[0].summary == before


def test_a_stored_gallery_follows_a_purge_without_its_images(tiny, own_sites):
    run = lp.run("scatter", **tiny | {"domains": [own_sites / "plaza", own_sites / "depot"]}).folder
    shutil.move(own_sites / "depot", "away")
    lp.purge(run, "plaza")
    assert lp.load_result(run).matrix.score(2, "depot") is None
    shutil.move("away", own_sites / "depot")
    stored = evaluated(run, "depot", stored_gallery=True)
    assert stored == pytest.approx(evaluated(run, "depot"), abs=2e-3)


def test_features_from_between_two_purges_are_upgraded(run, sites):
    lp.extend(run, sites / "night")
    lp.purge(run, "plaza")
    lp.embed(run, sites / "campus/0001", "between.npz")
    lp.purge(run, "depot")
    cold = lp.embed(run, sites / "campus/0001").features
    torch.testing.assert_close(lp.upgrade(run, "between.npz"), cold, atol=1e-2, rtol=0)


def test_a_purge_removes_a_checkpoint_that_is_cut(run):
    cut = run / "checkpoints/step-1.pt"
    cut.write_bytes(cut.read_bytes()[:999])
    done = bench("purge", run, "--domain=plaza")
    assert (done.exit_code, "step-1.pt was damaged" in done.stdout, cut.exists()) == (
        0,
        True,
        False,
    )
    assert not RunFolder(run).split("plaza").exists()


def test_a_purge_on_a_full_disk_deletes_first_and_is_visibly_unfinished(run, sites, monkeypatch):
    whole = shutil.copytree(run, "whole")
    lp.purge(whole, "plaza")

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        assert bench("purge", run, "--domain=plaza").exit_code == 1
    assert not any(file.exists() for file in RunFolder(run).files_of("plaza", 2))
    image = sites / "plaza/0000/c1/0.png"
    for command in (["search", image, "--stored=plaza"], ["eval"], ["resume"], ["report"]):
        refused = bench(command[0], run, *command[1:])
        assert (refused.exit_code, "has not finished" in refused.stderr) == (2, True)
    assert bench("purge", run, "--domain=plaza").exit_code == 0
    assert lp.load_result(run).steps == lp.load_result(whole).steps
    assert contents(run / "domains") == contents("whole/domains")


def test_no_copy_is_made_during_a_purge(run, sites, monkeypatch):
    with RunFolder(run).locked():
        assert (
            "Another process"
            in bench("extend", run, "--domain", sites / "night", "--output=o").stderr
        )
    new_data = extension._new_data

    def purged_meanwhile(*arguments):
        lp.purge(run, "plaza")
        return new_data(*arguments)

    monkeypatch.setattr(extension, "_new_data", purged_meanwhile)
    assert (
        "has just changed" in bench("extend", run, "--domain", sites / "night", "--output=o").stderr
    )
    assert not Path("o").exists()


def test_a_branch_takes_no_report_and_purge_knows_of_searches_pictures(run, sites):
    for name in ("report.html", "figures/matches-1.png"):
        picture(run / name)
    lp.extend(run, sites / "night", step=1, output="branch")
    assert not {"report.html", "figures"} & {path.name for path in Path("branch").iterdir()}
    flags = ["search", run, sites / "plaza/0000/c1/0.png", sites / "plaza/0001", "--picture=m.png"]
    assert [bench(*flags).exit_code for _ in range(2)] == [0, 0]
    lp.purge(run, "plaza")
    assert not Path("m.png").exists()


def test_what_a_killed_extension_left_is_cleared_by_the_next_command(run, sites):
    orphan = RunFolder(run).split("night")
    for command in (["resume"], ["eval", "--domain=plaza"]):
        orphan.write_text("names")
        assert (bench(command[0], run, *command[1:]).exit_code, orphan.exists()) == (0, False)
    abandoned = picture(Path(".copy-0123abcd.partial/.staging")).parent
    lp.extend(run, sites / "night", output="copy")
    assert not abandoned.exists()


def test_a_cut_gallery_or_loss_log_is_named(run_copy, sites):
    for file in (RunFolder(run_copy).gallery("plaza"), run_copy / "losses.csv"):
        file.write_bytes(file.read_bytes()[:-25])
    flags = ["extend", run_copy, "--domain", sites / "night"]
    assert "losses.csv is damaged" in bench(*flags, "--step=1", "--output=branch").stderr
    assert "stored gallery of plaza scores null" in bench(*flags).stderr


def test_the_steps_of_an_unfinished_extension_go_only_when_asked(run_copy, sites):
    stopped_in_its_second_domain(run_copy, sites)
    flags = ["extend", run_copy, "--domain", sites / "night"]
    assert "has learned a" in bench(*flags).stderr
    assert bench(*flags, "--discard-unfinished").exit_code == 0


def test_what_may_be_an_only_copy_is_overwritten_only_when_asked(run, sites):
    images = sites / "plaza/0001"
    lp.embed(run, images, "old.npz")
    Path("site").mkdir()
    mine = [
        picture(Path(name)) for name in ("a.npz", "b.npz", "c.png", "d.onnx", "site/manifest.csv")
    ]
    commands = [
        ["embed", run, images, "--output"],
        ["upgrade", run, "old.npz", "--output"],
        ["search", run, images, images, "--picture"],
        ["export", run, "--for=torch", "--onnx"],
        ["embed", run, images, "--overwrite", "--output"],
    ]
    before = contents(".")
    assert [bench(*c, file).exit_code for c, file in zip(commands, mine, strict=True)] == [2] * 5
    assert contents(".") == before
    assert bench(*commands[0], "a.npz", "--overwrite").exit_code == 0
    assert len(np.load("a.npz")["features"]) == 9
