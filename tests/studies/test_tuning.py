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
    assert scores(study.results[0]) == scores(alone[best])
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


@pytest.mark.parametrize(
    ("grid", "settings", "message"),
    [
        ({"train.lr": [1, 2]}, {}, "Set data.validation_identities"),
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
