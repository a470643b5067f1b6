import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins._utils import files
from lreid_plugins.cli import main
from lreid_plugins.data import verify
from lreid_plugins.runs.tensorboard import EventLogger
from lreid_plugins.store.folder import RunFolder
from tests.helpers import TINY, TINY_FLAGS, bench, contents, picture, scores

pytestmark = pytest.mark.slow


def stop_early(strategy, arguments, stops, output="run"):
    """Each stop lies one checkpoint further on: epochs 1 and 2, the step, epochs 1 and 2."""
    for _ in range(stops):
        with pytest.raises(lp.Interrupted, match=f"lreid-bench resume {output}"):
            lp.run(strategy, **arguments, output=output, resume=True, max_time=0)
    return RunFolder(output)


@pytest.mark.parametrize("name", sorted(set(lp.list_names("strategies")) - {"joint"}))
def test_every_method_resumes_from_every_checkpoint_and_extends(name, tiny, own_sites):
    plaza, depot = own_sites / "plaza", own_sites / "depot"
    tiny = tiny | {"settings": TINY | dict(lp.create_strategy(name).check_settings)}
    unbroken = lp.run(name, **tiny | {"domains": [plaza, depot], "unseen": []}, output="unbroken")
    stop_early(name, tiny | {"domains": [plaza], "unseen": []}, 0 if name == "scatter" else 2)
    lp.run(name, **tiny | {"domains": [plaza], "unseen": []}, output="run", resume=True)
    for record in lp.Domain.from_folder(plaza).train:
        (plaza / record.path).unlink()
    with suppress(lp.Interrupted):
        lp.extend("run", depot, max_time=0)
    with suppress(lp.Interrupted):
        lp.resume("run", max_time=0)
    assert lp.load_result("run").matrix.steps == (2 if name == "scatter" else 1)
    assert scores(lp.resume("run")) == scores(unbroken)
    assert Path("run/losses.csv").read_text() == Path("unbroken/losses.csv").read_text()


def test_joint_resumes_from_every_checkpoint_and_refuses_to_extend(tiny, sites):
    stop_early("joint", tiny, 4)
    assert scores(lp.resume("run")) == scores(lp.run("joint", **tiny))
    with pytest.raises(lp.UserError, match="all domains at once"):
        lp.extend("run", sites / "night")


def test_an_optimiser_that_lasts_the_run_is_resumed_and_extended(tiny, sites):
    lasting = {
        "train.restart": False,
        "train.schedule": "step",
        "train.milestones": [3],
        "data.validation_identities": 1,
    }
    arguments = tiny | {"settings": TINY | lasting}
    lp.run("aka", **arguments | {"domains": [sites / "plaza"]}, output="run")
    with pytest.raises(lp.Interrupted):
        lp.extend("run", sites / "depot", max_time=0)
    assert scores(lp.resume("run")) == scores(lp.run("aka", **arguments, output="unbroken"))


def test_it_says_where_it_goes_on_and_a_finished_run_is_left_alone(tiny):
    stop_early("aka", tiny, 3)
    stopped = bench("resume", "run", "--max-time=0")
    assert (stopped.exit_code, stopped.stderr.splitlines()[0]) == (75, "Going on after step 1.")
    assert "after epoch 1 of step 2" in bench("resume", "run").stderr
    before = contents("run")
    assert bench("resume", "run").exit_code == 0
    assert contents("run") == before


def test_the_run_and_its_data_may_move(tiny, own_sites, finished, tmp_path):
    depot = shutil.move(own_sites / "depot", tmp_path / "depot")
    data = {"domains": [own_sites / "plaza", depot], "unseen": [own_sites / "campus"]}
    stop_early("aka", tiny | data | {"data_root": own_sites}, 1)
    for source, target in (("run", "moved"), (own_sites, "root"), (depot, "elsewhere")):
        shutil.move(source, target)
    with pytest.raises(lp.UserError, match="--data-root"):
        lp.resume("moved")
    assert scores(lp.resume("moved", data_root="root", moved=["depot=elsewhere"])) == scores(
        finished
    )


def test_a_requeued_run_needs_no_finished_steps_images(tiny, own_sites, finished):
    arguments = tiny | {
        "domains": [own_sites / "plaza", own_sites / "depot"],
        "output": "run",
        "resume": True,
    }
    for _ in range(3):
        with pytest.raises(lp.Interrupted):
            lp.run("aka", **arguments, max_time=0)
    for record in lp.Domain.from_folder(own_sites / "plaza").train:
        (own_sites / "plaza" / record.path).unlink()
    with pytest.raises(
        lp.UserError, match=r"seen: \['plaza', 'depot'\] in the run, \['night'\] now"
    ):
        lp.run("aka", **arguments | {"domains": [own_sites / "night"]})
    assert scores(lp.run("aka", **arguments)) == scores(finished)
    shutil.rmtree(own_sites)
    assert lp.run("aka", **arguments).finished


def test_a_project_folder_may_move_as_a_whole(tiny, sites, finished):
    shutil.copytree(sites, "project/sites")
    data = {"domains": ["project/sites/plaza", "project/sites/depot"]}
    stop_early("aka", tiny | data, 1, output="project/runs/a")
    shutil.move("project", "renamed")
    assert scores(lp.resume("renamed/runs/a")) == scores(finished)


def test_changed_settings_or_data_are_refused_with_what_differs(tiny, own_sites):
    arguments = tiny | {"domains": [own_sites / "plaza", own_sites / "depot"]}
    stop_early("aka", arguments, 3)
    changed = {"settings": TINY | {"train.lr": 0.5, "aka.vertices": 8}, "seed": 4}
    with pytest.raises(
        lp.UserError, match=r"(?s)train.lr: 0.02 in the run, 0.5 now.*vertices.*seed"
    ):
        lp.run("aka", **arguments | changed, output="run", resume=True)
    first, second, *_ = lp.Domain.from_folder(own_sites / "depot").train
    shutil.copy(own_sites / "depot" / second.path, own_sites / "depot" / first.path)
    with pytest.raises(lp.UserError, match=f"depot: {first.path} has changed"):
        lp.resume("run")


def test_the_check_on_resuming_decodes_only_the_files_that_changed(tiny, own_sites, monkeypatch):
    stop_early("sft", tiny | {"domains": [own_sites / "plaza"]}, 1)
    cut = own_sites / "plaza" / lp.Domain.from_folder(own_sites / "plaza").train[0].path
    cut.write_bytes(cut.read_bytes()[:100])
    decoded, open_image = [], verify.open_image

    def noting(path, content):
        decoded.append(path.resolve())
        return open_image(path, content)

    monkeypatch.setattr(verify, "open_image", noting)
    with pytest.raises(lp.UserError, match=f"{cut.name}: not a whole image"):
        lp.resume("run")
    assert decoded == [cut.resolve()]


@pytest.mark.parametrize("stops", [1, 3, 4])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tiny, finished, stops, caplog):
    newest = stop_early("aka", tiny, stops).resume_points()[0]
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 0xFF
    newest.write_bytes(content)
    assert scores(lp.resume("run")) == scores(finished)
    assert "Falling back to resume-" in caplog.text


def test_newer_formats_are_refused(tiny):
    folder = stop_early("aka", tiny, 1)
    torch.save({"format": 2}, folder.resume_points()[0])
    for file, key in ((None, None), ("results.json", "schema"), ("run.json", "format")):
        if file:
            (folder.path / file).write_text(json.dumps({key: 2}))
        with pytest.raises(lp.UserError, match=f"{file or '.pt'} has format 2.*Upgrade"):
            lp.resume("run")


def test_a_strangers_checkpoint_runs_no_code(run_copy, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format": 1, "model": Payload()}, run_copy / "checkpoints/step-2.pt")
    with pytest.raises(lp.UserError, match="more than tensors"):
        lp.Embedder(run_copy)
    assert not (tmp_path / "ran").exists()


def test_a_full_disk_leaves_the_last_checkpoint_whole(tiny, finished, monkeypatch):
    folder, fsync = stop_early("aka", tiny, 1), os.fsync
    before = contents(folder.path / "checkpoints")

    def full(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", full)
    failed = bench("resume", "run")
    assert failed.exit_code == 1
    assert "No space left" in failed.stderr
    assert contents(folder.path / "checkpoints") == before
    monkeypatch.setattr(files.os, "fsync", fsync)
    assert scores(lp.resume("run")) == scores(finished)


def test_a_second_process_is_refused(tiny):
    with stop_early("aka", tiny, 1).locked(), pytest.raises(lp.UserError, match="Another process"):
        lp.resume("run")


def command(folder, arguments, kill_at_write=None):
    """In a child process: the command line, killed inside the given write."""
    writes, fsync = iter(range(10**6)), os.fsync

    def dying(descriptor):
        if next(writes) == kill_at_write:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        fsync(descriptor)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # As in a script's background job.
    os.chdir(folder)
    os.fsync = dying
    torch.set_num_threads(1)
    main(list(map(str, arguments)))


@pytest.fixture
def start(sites, tmp_path, request):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lreid_plugins.studies.workers"])
    data = ["--domain", sites / "plaza", "--domain", sites / "depot", "--unseen", sites / "campus"]

    def started(*flags, kill_at_write=None):
        arguments = ["--strategy=aka", *data, *TINY_FLAGS, "--output=run", "--resume", *flags]
        process = context.Process(target=command, args=(tmp_path, arguments, kill_at_write))
        process.start()
        request.addfinalizer(process.kill)
        return process

    return started


def test_killed_again_and_again_it_ends_with_the_same_scores(start, finished):
    # These processes also hash strings differently from this one.
    rng, kills = random.Random(0), 0
    while True:
        process = start(kill_at_write=rng.randrange(1, 10))
        process.join(120)
        if process.exitcode != -signal.SIGKILL:
            break
        kills += 1
    assert process.exitcode == 0
    assert kills >= 5
    assert scores(lp.load_result("run")) == scores(finished)
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_cleanly(start, sent):
    process = start("--set=train.epochs=100000")
    while process.is_alive() and not Path("run/results.json").exists():
        time.sleep(0.05)
    os.kill(process.pid, sent)
    process.join(60)
    assert process.exitcode == 75
    assert bench("resume", "run", "--max-time=0").exit_code == 75


def test_lost_results_are_rebuilt_and_stray_copies_ignored(run_copy, finished):
    strays = [
        run_copy / f"checkpoints/{name} (copy).pt" for name in ("step-1", "resume-0002-00000")
    ]
    for stray in strays:
        stray.write_text("mine")
    (run_copy / "results.json").unlink()
    assert lp.Embedder(run_copy).step == 2
    assert scores(lp.resume(run_copy)) == scores(finished)
    assert all(stray.exists() for stray in strays)


def test_a_training_image_that_is_replaced_under_way_is_noticed(tiny, own_sites):
    class Swapper(lp.StrategyPlugin):
        name = "swapper"

        def after_training_exp(self, strategy, **kwargs):
            for record in lp.Domain.from_folder(own_sites / "depot").train:
                picture(own_sites / "depot" / record.path)

    with pytest.raises(lp.UserError, match=r"depot: .* has changed since the run began"):
        lp.run(Swapper, **tiny | {"domains": [own_sites / "plaza", own_sites / "depot"]})


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_tensorboard_is_one_clear_error(tmp_path):
    logger, threads = EventLogger(tmp_path), threading.active_count()
    logger.file = Path("/dev/full")
    with pytest.raises(lp.TrainingError, match="No space left"):
        logger.log_single_metric("mAP", 0.5, 1)
    assert threading.active_count() == threads
