"""A paper's names, order and groups of rows, and its figures' width."""

from pathlib import Path

import pytest
from PIL import Image

import lreid_plugins as lp
from lreid_plugins.reporting.published.reading import read_published
from tests.helpers import bench


@pytest.fixture
def runs(run_of):
    return [run_of(name).folder for name in ("aka", "sft", "lstkc")]


@pytest.mark.slow
def test_rows_are_renamed_ordered_and_grouped_and_figures_fit_a_column(runs):
    Path("rows.toml").write_text(
        '[Baselines]\nsft = "Fine-tuning"\n["Ours & theirs"]\nlstkc = "L_1"'
    )
    done = bench("report", *runs, "--output=paper", "--rows=rows.toml", "--column")
    assert "Points of difference from Fine-tuning" in done.stdout
    paper = Path("paper/tables/paper.tex").read_text()
    wanted = [r"\emph{Baselines}", "Fine-tuning &", r"\emph{Ours \& theirs}", r"L\_1 &", "aka &"]
    assert sorted(wanted, key=paper.index) == wanted
    assert "Benchmark: plaza, depot." in paper
    assert {Image.open(file).width for file in Path("paper/figures").glob("*.png")} == {487}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"akka": "AKA"}, "aka"),
        ({"aka": "sft"}, "Another row"),
        ({"aka": "A", "More": {"aka": "B"}}, "twice"),
        ({"aka": 1}, "needs a name"),
    ],
)
def test_a_faulty_layout_is_refused(rows, message, runs):
    with pytest.raises(lp.UserError, match=message):
        lp.report(*runs, rows=rows, output="paper")
    assert not Path("paper").exists()


@pytest.mark.parametrize("metric", ["mAP", "rank1"])
def test_the_published_rows_with_lpw_add_up(metric):
    rows = [r for r in read_published(None) if (r.benchmark, r.metric) == ("order1-lpw", metric)]
    assert len(rows) == 16
    for row in rows:
        mean = sum(row.scores[f"d{step}"] for step in range(1, 6)) / 5
        assert mean == pytest.approx(row.scores["seen"], abs=0.11)
