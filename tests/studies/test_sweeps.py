from pathlib import Path

import pytest

import lreid_plugins as lp
from lreid_plugins.reporting.paper_table import MeasuredRow, PaperTable
from lreid_plugins.reporting.sensitivity import sensitivity
from tests.helpers import TINY_FLAGS, bench, contents


def test_a_sweep_gives_a_row_for_each_value_and_a_plot(tiny):
    study = lp.compare("sft,lwf", **tiny, sweep={"lwf.weight": "10,0"}, output="study")
    sft, strong, idle = study.results
    assert [strong.label, idle.label] == ["lwf (lwf.weight=10)", "lwf (lwf.weight=0)"]
    assert sft.summary == idle.summary != strong.summary
    assert Path("study/figures/sensitivity.png").exists()
    stored = lp.load_study("study")
    line = sensitivity(stored.sections()[0], stored.swept).axes[0].lines[0]
    assert list(line.get_ydata()) == [100 * r.summary["mAP"]["seen"] for r in (idle, strong)]
    assert r"\label{tab:paper}" in Path("study/tables/paper.tex").read_text()
    with pytest.raises(lp.UserError, match="not among the strategies"):
        lp.compare("sft", **tiny, sweep={"aka.vertices": [2, 4]})


def test_a_dry_run_lists_what_is_left_and_writes_nothing(sites):
    flags = ["compare", *TINY_FLAGS, "--domain", sites / "plaza", "--domain", sites / "depot"]
    flags += ["--output=study", "--jobs=0"]

    def listed(*more):
        lines = map(str.split, bench(*flags, *more, "--dry-run").stdout.splitlines())
        rows = (words for words in lines if words and words[0].startswith("study/"))
        return {words[0][6:]: (" ".join(words[1:-2]), float(words[-1])) for words in rows}

    first = listed("--strategy=sft,lwf")
    assert (first["lwf/seed-0"][0], Path("study").exists()) == (
        "new; shares the first step of sft",
        False,
    )
    bench(*flags, "--strategy=sft")
    before = contents("study")
    assert first["sft/seed-0"][1] == pytest.approx(sum(map(len, before.values())) / 1e6, rel=0.3)
    states = {run: state for run, (state, _) in listed("--strategy=sft,lwf", "--seeds=0,1").items()}
    assert list(states.values())[:3] == ["done", "new; its first step is stored", "new"]
    assert contents("study") == before


def test_the_papers_table_marks_the_best_the_second_and_a_significant_lead():
    def row(label, first, second, ranked=True):
        return MeasuredRow(label, [dict(enumerate(first)), dict(enumerate(second))], ranked)

    rows = [
        row("a_1", [0.50, 0.60, 0.70], [0.30, 0.50, 0.70]),
        row("b", [0.49, 0.59, 0.689], [0.60, 0.40, 0.41]),
        row("c", [0.1], []),
        row("joint", [0.9, 0.9, 0.9], [0.9, 0.9, 0.9], ranked=False),
    ]

    def cells(rows):
        lines = PaperTable("", ["site"], rows, [["x (published)", "95.0", None]]).latex("t")
        return {line.split(" & ")[0]: line.split(" & ")[1:] for line in lines.splitlines()}

    found = cells([*rows[:2], rows[3]])
    assert found[r"a\_1"][0] == r"\textbf{60.0}$^{*}${\scriptsize$\pm$10.0}"
    assert found[r"a\_1"][1].startswith(r"\textbf{50.0}{")
    assert found["b"][0].startswith(r"\underline{59.0}")
    assert (found["joint"][0][:5], found["x (published)"][0]) == ("90.0{", "95.0")
    found = cells(rows)  # One seed gives no interval, so no lead over that row is shown.
    assert ("*" in found[r"a\_1"][0], found["c"]) == (False, ["10.0", r"-- \\"])
