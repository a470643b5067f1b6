import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lreid_plugins as lp
from tests.helpers import TINY_FLAGS, bench, contents, scores


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=True
    )


def test_help_and_the_package_import_no_torch():
    imports = python("-X", "importtime", "-m", "lreid_plugins", "--help")
    assert "Usage: lreid-bench" in imports.stdout
    assert "lreid_plugins.cli" in imports.stderr
    assert not any(name in imports.stderr for name in ("torch", "numpy", "pydantic"))


def test_the_command_gives_the_calls_scores_with_progress_on_stderr(sites, finished):
    data = ["--domain", sites / "plaza", "--domain", sites / "depot", "--unseen", sites / "campus"]
    done = bench("--strategy=aka", *data, *TINY_FLAGS, "--output=run")
    assert scores(lp.load_result("run")) == scores(finished)
    assert "2 depot" in done.stdout
    assert "epoch" not in done.stdout
    assert "epoch 2/2" in done.stderr
    assert "left" in done.stderr


@pytest.mark.slow
def test_the_demo_is_learned_forgotten_and_called_generated():
    # At full length: half-trained, sft forgets no more than rounding on another CPU can hide.
    shown = bench("--strategy=sft", "--device=cpu", "--output=run")
    result = lp.load_result("run")
    assert "Generated data" in shown.stdout
    assert result.generated
    assert result.matrix.score(0, "demo-plaza") < 0.15 < 0.45 < result.matrix.score(1, "demo-plaza")
    assert result.summary["mAP"]["forgetting"] > 0.05


def test_the_run_folder(finished):
    content = json.loads((finished.folder / "results.json").read_text())
    assert [content[key] for key in ("schema", "strategy", "seed")] == [1, "aka", 0]
    assert (content["seen"], content["unseen"]) == (["plaza", "depot"], ["campus"])
    assert [step["trained_on"] for step in content["steps"]] == ["plaza", "depot"]
    cell = content["steps"][0]["scores"]["campus"]
    assert {"mAP", "rank1", "rank5", "rank10", "rank20", "mINP", "skipped_queries"} < cell.keys()
    assert len(content["summary"]["rank1"]) == 7
    assert content["environment"]["versions"]["torchreid"]
    checkpoints = sorted(path.stem for path in (finished.folder / "checkpoints").iterdir())
    assert (
        " ".join(checkpoints)
        == "branch-1 branch-2 resume-0002-00000 step-0 step-1 step-2 upgrade-2"
    )
    assert "2,2,6,stability," in (finished.folder / "losses.csv").read_text()
    events = EventAccumulator(str(finished.folder / "tensorboard")).Reload()
    assert len(events.Scalars("mAP_Stream/eval_phase/unseen_stream")) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name a strategy"),
        (["--strategy=akaa"], "Did you mean aka"),
        (["--strategy=aka,lwf"], "compare"),
        (["--strategy=aka+lwf"], "do not stack"),
        (["--strategy=aka", "--set=train.epoch=1"], "Did you mean train.epochs"),
        (["--strategy=aka", "--set=epochs=1"], "train.epochs"),
        (["--strategy=aka", "--set=train.epochs=0"], "greater than or equal to 1"),
        (["--strategy=aka", "--set=train.lr=nan"], "finite"),
        (["--strategy=aka", "--set=train.epochs"], "NAME=VALUE"),
        (["--strategy=aka", "--set=aka.variant=new"], "'released' or 'paper'"),
        (["--strategy=aka", "--set=lwf.weight=2"], "not among the strategies"),
        (["--strategy=aka", "--set=data.image_size=big"], "256x128"),
        (["--strategy=aka", "--set=model.backbone=resnet19"], "resnet18"),
        (["--strategy=aka", "--set=data.train_identities=1"], "a batch needs 2"),
        (["--strategy=aka", "--device=cuda:99"], "not available"),
        (["--strategy=aka", "--benchmark=demo"], "not both"),
        (["--strategy=aka", "--domain=viperr"], "Did you mean viper"),
        (["--strategy=aka", "--domain=viper"], "LREID_DATA_ROOT"),
        (["--strategy=aka", "--domain=plaza=demo-night"], "Two domains are named"),
        (["--strategy=aka", "--config=absent.toml"], "absent.toml"),
        (["--strategy=aka", "--plugin=absent.py"], "absent.py"),
        (["--strategy=aka", "--max-time=soon"], "90m"),
    ],
)
def test_a_mistake_gives_status_2_and_its_fix_before_anything_is_written(
    flags, message, sites, tmp_path
):
    refused = bench(*TINY_FLAGS, "--domain", sites / "plaza", *flags)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert message in refused.stderr
    assert not list(tmp_path.iterdir())


def test_an_unreadable_image_is_named_before_training(own_sites):
    (own_sites / "depot/0003/c1/0.png").write_bytes(b"\x89PNG")
    refused = bench("--strategy=sft", *TINY_FLAGS, "--domain", own_sites / "depot", "--output=run")
    assert refused.exit_code == 2
    assert "0003/c1/0.png" in refused.stderr


def test_a_run_is_never_overwritten(run_copy, sites, tmp_path):
    before, flags = contents(run_copy), ["--strategy=sft", *TINY_FLAGS, "--domain", sites / "plaza"]
    assert bench(*flags, "--output", run_copy).exit_code == 2
    assert contents(run_copy) == before
    (tmp_path / "empty").mkdir()
    assert [bench(*flags, *more).exit_code for more in ([], [], ["--output=empty"])] == [0, 0, 0]
    assert len(list(tmp_path.glob("runs/*/results.json"))) == 2


@pytest.mark.parametrize("strategy", ["aka", "joint"])
def test_a_dry_run_checks_and_counts_but_writes_nothing(strategy, sites, tmp_path):
    flags = ["--strategy", strategy, "--domain", sites / "plaza", "--domain", sites / "depot"]
    flags += [*TINY_FLAGS, "--set=train.first_epochs=500", "--dry-run"]
    shown = bench(*flags).stdout
    assert f"for {500 * 3 + 2 * 3:,} iterations" in shown
    assert "Expected memory" in shown
    assert bench(*flags, "--unseen=viper").exit_code == 2
    assert not list(tmp_path.iterdir())


def test_list_and_describe():
    listed = json.loads(bench("list", "--json").stdout)
    assert {"aka", "lwf", "sft"} < {entry["name"] for entry in listed["strategies"]}
    assert "train.epochs" in bench("list", "settings").stdout
    described = bench("describe", "aka").stdout
    assert "strategy aka" in described
    assert "recipe aka" in described
    assert "aka.vertices = 64 (published)" in described
    assert "crl.neighbours = 200 (this project's choice)" in bench("describe", "crl").stdout
    assert all(bench("describe", entries[0]["name"]).exit_code == 0 for entries in listed.values())
    assert bench("describe", "nothing").exit_code == bench("list", "things").exit_code == 2


def test_a_flag_that_is_given_twice_names_the_value_dropped(sites):
    flags = ["--strategy=lwf", "--strategy", "sft", *TINY_FLAGS, "--set=train.epochs=1"]
    shown = bench(*flags, "--domain", sites / "plaza", "--domain", sites / "depot", "--output=run")
    assert [line for line in shown.stderr.splitlines() if "twice" in line] == [
        "Warning: --strategy is given twice: sft is used, and lwf dropped.",
        "Warning: --set train.epochs is given twice: train.epochs=1 is used, and train.epochs=2 "
        "dropped.",
    ]
    assert lp.load_result("run").strategy == "sft"


def test_paths_as_people_type_them(sites, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    shutil.copytree(sites / "plaza", tmp_path / "home/lr=1/a=b/site")
    (tmp_path / "home/lr=1/c.toml").write_text("strategy = 'sft'\ndomains = ['a=b/site']")
    assert bench("--config=~/lr=1/c.toml", *TINY_FLAGS, "--output=~/run").exit_code == 0
    assert lp.load_result("~/run").seen == ["site"]
    assert bench("export", "~/run", "--onnx=~/run/run.json").exit_code == 2
    assert not (tmp_path / "~").exists()
    assert bench("data", "check", "~nobody-here/site").exit_code == 2
    assert bench("resume", "~nobody-here/run").exit_code == 2


def test_a_folder_without_permission_is_refused(monkeypatch):
    def stat(path, real=Path.stat, **more):
        if "locked" in path.parts:  # The tests may run as root, whom no mode keeps out.
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path, **more)

    monkeypatch.setattr(Path, "stat", stat)
    for flags in (["data", "check", "locked/site"], ["--strategy=sft", "--output=locked/run"]):
        refused = bench(*flags)
        assert (refused.exit_code, "locked/" in refused.stderr) == (2, True)


def test_libraries_usage_reports_are_off_unless_the_user_says_otherwise(monkeypatch):
    names = ["ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "RAY_USAGE_STATS_ENABLED"]
    for name in names:
        monkeypatch.delenv(name)
    code = f"import os, lreid_plugins; print(*map(os.environ.get, {names}))"
    assert python("-c", code).stdout.split() == ["1", "1", "0"]
    assert python("-c", code, ORT_DISABLE_TELEMETRY="0").stdout.split() == ["0", "1", "0"]
