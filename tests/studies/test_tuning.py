import csv
import json
from pathlib import Path

import pytest

import lreid_plugins as lp
from lreid_plugins.data.loading import images
from tests.helpers import TINY, TINY_FLAGS, bench, contents, scores

HELD_OUT = {"data.validation_identities": 1}


def test_the_choice_is_the_best_on_validation_and_no_trial_sees_test_data(tiny, monkeypatch):
    # One held-out person would always be found first.
    settings = TINY | {"data.validation_identities": 3, "train.identities_per_batch": 2}
    arguments, rates = tiny | {"settings": settings}, [1e-4, 0.02, 0.3]
    read, get = [], images.ImageCache.get
    monkeypatch.setattr(
        images.ImageCache,
        "get",
        lambda cache, domain, path: (
            Path("study/sft").exists() or read.append((domain.name, path)),
            get(cache, domain, path),
        )[1],
    )
    study = lp.compare("sft", **arguments, grid={"train.lr": rates}, output="study")
    trained_on = {
        (folder.name, record.path)
        for folder in tiny["domains"]
        for record in lp.Domain.from_folder(folder).train
    }
    assert read
    assert set(read) <= trained_on

    alone = [lp.run("sft", **tiny | {"settings": settings | {"train.lr": r}}) for r in rates]
    means = [sum(c["mAP"] for c in r.steps[-1]["validation"].values()) / 2 for r in alone]
    assert len(set(means)) > 1
    assert [trial["validation_mAP"] for trial in study.trials] == pytest.approx(means)
    best = means.index(max(means))
    assert [trial["chosen"] for trial in study.trials] == [place == best for place in range(3)]
    on_everyone = settings | {"train.lr": rates[best], "data.validation_identities": 0}
    assert scores(study.results[0]) == scores(lp.run("sft", **tiny | {"settings": on_everyone}))
    assert lp.load_study("study").trials == study.trials


def test_an_option_is_tried_on_its_own_method_and_a_failed_trial_is_not_chosen(sites):
    Path("grid.toml").write_text("[grid]\nlwf.weight = [1e300, 2]")
    flags = ["compare", "--strategy=sft,lwf", "--domain", sites / "plaza", "--domain"]
    flags += [sites / "depot", *TINY_FLAGS, "--set=data.validation_identities=1", "--jobs=0"]
    shown = bench(*flags, "--config=grid.toml")
    assert (shown.exit_code, "Trials of the grid" in shown.stdout) == (0, True)
    trials = json.loads(Path("runs/study/study.json").read_text())["trials"]
    assert [(t["label"], t["validation_mAP"], t["chosen"]) for t in trials] == [
        ("lwf", None, False),
        ("lwf", 1, True),
    ]
    assert lp.load_result("runs/study/lwf/seed-0").setup["options"]["lwf"]["weight"] == 2
    before = contents("runs/study/lwf")
    assert bench(*flags, "--grid", "lwf.weight = 1e300, 2,").exit_code == 0
    assert contents("runs/study/lwf") == before
    assert len(list(Path("runs/study/grid.trials").glob("lwf-*"))) == 2


def test_every_row_gets_as_many_trials_from_its_own_grid_and_the_tables_say_so(tiny):
    variants = [{"label": "mine", "strategy": "lwf", "grid": {"lwf.weight": [0.5, 1, 2, 4]}}]
    asked = tiny | {"variants": variants, "grid": {"train.lr": [0.001, 0.01, 0.02]}, "trials": 2}
    study = lp.compare("sft", **asked, output="study")
    tried = [(trial["label"], sorted(trial["settings"])) for trial in study.trials]
    assert tried == [("sft", ["train.lr"])] * 2 + [("mine", ["lwf.weight", "train.lr"])] * 2
    assert [r.setup["settings"]["data"]["validation_identities"] for r in study.results] == [0, 0]
    assert "Each row has the best of 2 trials" in Path("study/tables/paper.tex").read_text()
    costs = csv.DictReader(Path("study/tables/cost.csv").read_text("utf-8-sig").splitlines())
    for row in costs:
        seconds = sum(t["train_seconds"] for t in study.trials if t["label"] == row["method"])
        assert (row["trials"], float(row["tuning (min)"] or 0)) == (
            "2",
            pytest.approx(seconds / 60, rel=0.01),
        )
    before = contents("study")
    lp.compare("sft", **asked, output="study")
    assert contents("study") == before


def test_a_study_whose_rows_held_people_out_goes_on_so(tiny):
    asked = tiny | {"settings": TINY | HELD_OUT, "output": "study"}
    lp.compare("sft", **asked)
    study = lp.compare("sft,lwf", **asked, grid={"lwf.weight": [1, 2]})
    assert len(study.sections()) == 1
    assert "tuned unevenly" in Path("study/tables/paper.tex").read_text()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"trials": 2}, "draws them from a grid"),
        ({"trials": 2, "grid": {"lwf.weight": [1, 2]}}, "grid of sft has only 1"),
        ({"variants": [{"label": "a", "strategy": "sft", "gird": {}}]}, "It may have: label"),
        (
            {"variants": [{"label": "a", "strategy": "sft", "grid": {"lwf.weight": [1]}}]},
            "not among",
        ),
    ],
)
def test_uneven_or_mistyped_tuning_is_refused(asked, message, tiny):
    with pytest.raises(lp.UserError, match=message):
        lp.compare("sft,lwf", **tiny | asked, output="study")
    assert not Path("study").exists()


@pytest.mark.parametrize(
    ("grid", "settings", "message"),
    [
        ({"train.lr": [1, 2]}, {"data.validation_identities": 0}, "Raise data.validation"),
        ({"train.lr": 1}, HELD_OUT, "needs a list"),
        ({"train.rl": [1, 2]}, HELD_OUT, "Did you mean train.lr"),
        ({"train.lr": [1, -2]}, HELD_OUT, "greater than 0"),
        ({"lwf.weight": [1, 2]}, HELD_OUT, "not among the strategies"),
        ({"data.split_seed": [1, 2]}, HELD_OUT, "changes the data"),
        ({"train.epochs": list(range(1, 300))}, HELD_OUT, "limit is 256"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(tiny, grid, settings, message):
    with pytest.raises(lp.UserError, match=message):
        lp.compare("sft", **tiny | {"settings": TINY | settings}, grid=grid, output="study")
    assert not Path("study").exists()
