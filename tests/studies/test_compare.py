import multiprocessing
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.training.trainer import ReIDTrainer
from tests.helpers import TINY, TINY_FLAGS, bench, contents, scores

pytestmark = pytest.mark.slow

NAMES = ["sft", "lwf", "spd", "crl", "sft-t", "crl-t", "aka", "lwf+replay"]


@pytest.mark.parametrize("extra", [{}, {"train.restart": False}])
def test_a_shared_first_step_is_trained_once_and_changes_no_score(tiny, run_of, extra, monkeypatch):
    tiny, epochs, train = tiny | {"settings": TINY | extra}, [], ReIDTrainer.training_epoch
    names = NAMES[:2] if extra else NAMES
    monkeypatch.setattr(
        ReIDTrainer,
        "training_epoch",
        lambda self: epochs.append(self.experience.name) or train(self),
    )
    study = lp.compare(names, **tiny, output="study")
    assert epochs.count("plaza") == 2 * (1 if extra else 3)
    for name, result in zip(names, study.results, strict=True):
        alone = lp.run(name, **tiny) if extra else run_of(name)
        assert scores(result) == scores(alone)
        assert contents(result.folder / "features") == contents(alone.folder / "features")
        assert (result.folder / "losses.csv").read_text() == (
            alone.folder / "losses.csv"
        ).read_text()


def test_run_again_it_goes_on_and_skips_what_is_finished(tiny, finished):
    arguments = tiny | {"seeds": [0, 1], "output": "study"}
    with pytest.raises(lp.Interrupted):
        lp.compare("aka", **arguments, max_time=0)
    first, second = lp.compare("aka", **arguments).results
    assert scores(first) == scores(finished) != scores(second)
    before = contents("study/aka")
    assert len(lp.compare("aka,sft", **arguments).results) == 4
    assert contents("study/aka") == before
    with pytest.raises(lp.UserError, match=r"train.lr: 0.02 in the run"):
        lp.compare("aka", **arguments | {"settings": TINY | {"train.lr": 0.1}})


@pytest.mark.parametrize("first", [0, 1])
def test_shards_fill_one_folder(sites, finished, first):
    data = ["--domain", sites / "plaza", "--domain", sites / "depot", "--unseen", sites / "campus"]
    flags = ["compare", "--strategy=aka,sft,lwf", *data, *TINY_FLAGS, "--jobs=0", "--output=study"]
    assert bench(*flags, f"--shard={first}/2").exit_code == 0
    assert len(lp.load_study("study").problems) == 1 + first
    assert bench(*flags, f"--shard={first + 1}/2").exit_code == 0
    study = lp.load_study("study")
    assert (study.problems, scores(study.results[0])) == ([], scores(finished))
    assert bench(*flags, "--shard=3/2").exit_code == 2


def test_labelled_variants_from_a_config(tmp_path, sites):
    (tmp_path / "ablation.toml").write_text(
        f"""
        domains = ['{sites / "plaza"}', '{sites / "depot"}']
        baseline = "AKA"
        [[variants]]
        label = "AKA"
        strategy = "aka"
        [[variants]]
        label = "AKA / no plasticity"
        strategy = "aka"
        settings.aka.plasticity = 0
        """
    )
    shown = bench("compare", "--config=ablation.toml", *TINY_FLAGS, "--jobs=0", "--output=study")
    assert "Points of difference from AKA," in shown.stdout
    weights = {
        r.label: r.setup["options"]["aka"]["plasticity"] for r in lp.load_study("study").results
    }
    assert weights == {"AKA": 1, "AKA / no plasticity": 0}
    assert "AKA / no plasticity" in Path("study/tables/final-mAP.md").read_text()
    assert bench("--config=ablation.toml").exit_code == 2


@dataclass(eq=False)
class Faulty(lp.StrategyPlugin):
    name = "faulty"
    marker: str = ""

    def losses(self, step):
        if not self.marker:
            raise ZeroDivisionError("a bug")
        if step.teacher is not None and not Path(self.marker).exists():
            Path(self.marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {}


def test_workers_give_the_serial_scores_survive_a_death_and_isolate_a_failure(
    tiny, run_of, tmp_path
):
    variants = [{"label": "dies once", "strategy": Faulty(str(tmp_path / "died"))}]
    study = lp.compare([Faulty, "sft", "lwf"], variants=variants, **tiny, output="study", jobs=2)
    assert (tmp_path / "died").exists()
    assert study.problems == ["study/faulty/seed-0 failed: ZeroDivisionError: a bug"]
    for result, name in zip(study.results, ["sft", "lwf", "sft"], strict=True):
        assert scores(result) == scores(run_of(name))


def test_a_failed_run_makes_the_exit_status_non_zero(sites):
    data = ["--domain", sites / "plaza", "--domain", sites / "depot", *TINY_FLAGS]
    shown = bench("compare", "--strategy=lwf,sft", "--set=lwf.weight=1e300", *data, "--jobs=0")
    assert shown.exit_code == 1
    assert "'distillation' is inf" in shown.stderr
    assert "Partial: some runs" in shown.stdout
    assert lp.load_result("runs/study/sft/seed-0").finished


def test_revisions_share_no_row_and_no_first_step(tiny, monkeypatch, caplog):
    lp.compare("aka", **tiny, output="study")
    with pytest.raises(lp.Interrupted):
        lp.run("aka", **tiny, seed=2, output="stopped", max_time=0)
    monkeypatch.setattr(type(lp.create_strategy("aka")), "revision", 2)
    variants = [{"label": "again", "strategy": "aka"}]
    lp.compare("aka", variants=variants, **tiny, seeds=[0, 1], output="study")
    assert len(list(Path("study/shared").iterdir())) == 3
    assert lp.resume("stopped").setup["revisions"] == {"aka": "1+2"}
    assert "aka was corrected after this run began" in caplog.text
    (groups,) = lp.load_study("study", "stopped").sections()
    seeds = sorted([result.seed for result in group.results] for group in groups)
    assert seeds == [[0], [0, 1], [1], [2]]


@dataclass(eq=False)
class Endless(lp.StrategyPlugin):
    name = "endless"

    def losses(self, step):
        Path("worker.tmp").write_text(str(os.getpid()))
        Path("worker.tmp").rename("worker.pid")
        time.sleep(300)


def endless_study(folder, site):
    os.chdir(folder)
    torch.set_num_threads(1)
    forking = multiprocessing.get_context("fork")  # A second server would import torch again.
    multiprocessing.get_context = lambda _: forking
    lp.compare([Endless], domains=[site], recipe="demo", settings=TINY, device="cpu", jobs=1)


def test_a_worker_ends_when_its_study_is_killed(sites, tmp_path):
    context = multiprocessing.get_context("forkserver")
    study = context.Process(target=endless_study, args=(tmp_path, sites / "plaza"))
    study.start()
    while study.is_alive() and not Path("worker.pid").exists():
        time.sleep(0.1)
    worker = psutil.Process(int(Path("worker.pid").read_text()))
    study.kill()
    _, alive = psutil.wait_procs([worker], timeout=30)
    for process in alive:
        process.kill()
    assert not alive
