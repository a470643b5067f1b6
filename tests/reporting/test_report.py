import csv
import io
import json
import re
import shutil
from copy import deepcopy
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

import lreid_plugins as lp
from lreid_plugins.reporting import score_figures
from lreid_plugins.reporting.captions import row_label
from lreid_plugins.reporting.feature_figures import overlap, pair_distances
from lreid_plugins.reporting.main_table import main_table
from lreid_plugins.reporting.published.beside import Beside
from lreid_plugins.reporting.style import Styles, drawing
from lreid_plugins.reporting.table import paired_difference
from lreid_plugins.reporting.tables import study_tables
from tests.helpers import REPOSITORY, bench

pytestmark = pytest.mark.slow

NAMES = ["<script>", "=1+1", "a_b&c%$x^{$"]


def like(result, label, seed, seen_score, **changes):
    """A result whose seen domains end at one score."""
    copy = deepcopy(result)
    for name in copy.seen:
        copy.matrix.rows[2].scores[name]["mAP"] = seen_score
    return replace(copy, label=label, seed=seed, **changes)


def named(results, name, with_published=False, added=None, **arguments):
    (tables,) = study_tables(lp.Study(results).with_published(with_published, added), **arguments)
    return next(table for table in tables if table.name == name)


def as_order(result, order="order1", first="market1501"):
    result = like(result, "aka", 0, 0.5)
    result.setup["benchmark"] = order
    result.setup["settings"]["data"]["train_identities"] = 500
    result.matrix.seen[:] = [first, *result.seen[1:], "c", "d", "e"]
    return result


def table(results, name, **arguments):
    found = named(results, name, **arguments)
    return {row[0]: dict(zip(found.columns, row, strict=True)) for row in found.texts()}


def test_published_deltas_follow_from_their_per_step_means(finished):
    file = REPOSITORY / "lreid_plugins/reporting/published/first-domain.csv"
    printed = list(csv.DictReader(file.read_text().splitlines()))
    assert len(printed) == 28
    for row in printed:
        result = as_order(finished, row["benchmark"], row["tested_on"])
        computed = {r[0]: r[7] for r in Beside(result, []).first_domain_rows(row["metric"])}
        assert str(computed[f"{row['strategy']} (published)"]) == row["delta"]


def test_mean_spread_and_paired_difference_by_hand(finished):
    scores = {"sft": [0.1, 0.2, 0.6], "new": [0.11, 0.22, 0.63], "once": [0.5]}
    results = [
        like(finished, k, seed, s) for k, values in scores.items() for seed, s in enumerate(values)
    ]
    final = table(results, "final-mAP")
    assert (final["sft"]["seeds"], final["sft"]["s̄"]) == ("3", "30.0 ± 26.5")
    assert (final["once"]["seeds"], final["once"]["s̄"]) == ("1", "50.0")
    # The gaps are 1, 2 and 3 points, and t(0.975, 2) = 4.303.
    assert table(results, "differences")["new"]["s̄ mAP"] == f"+2.0 ± {4.303 / 3**0.5:.1f}"
    assert table(results, "differences", baseline="once")["sft"]["s̄ mAP"] == "−40.0"
    assert paired_difference({0: 0.5}, {1: 0.5}) is None
    frame = lp.Study(results).to_frame().query("step == 2 and domain == 'plaza'")
    assert frame.groupby("label")["mAP"].mean()["new"] == pytest.approx(0.32)


def test_runs_that_differ_are_never_averaged(finished):
    results = [like(finished, "aka", seed, 0.5) for seed in range(5)]
    results[1].setup["settings"]["data"]["cache_mb"] = 1
    results[2].setup["options"]["aka"]["vertices"] = 8
    results[3].setup["settings"]["train"]["lr"] = 0.5
    results[4].setup["domains"]["campus"]["fingerprint"] = "other"
    sections = lp.Study(results).sections()
    assert [[len(group.results) for group in groups] for groups in sections] == [[2, 1, 1], [1]]
    assert sections[0][1].label == "aka (train.lr=0.02, aka.vertices=8)"


def test_published_rows_are_labelled_and_only_for_the_standard_orders(finished):
    result = like(finished, "aka", 0, 0.5)
    assert list(table([result], "final-mAP", with_published=True)) == ["aka"]
    result = as_order(finished)
    row = table([result], "first-domain-mAP", with_published=True)["aka (published)"]
    assert (row["step 5"], row["ū"], row["ū pooled"]) == ("51.2 ± 0.2", "–", "44.3")
    assert (
        table([result], "final-rank1", with_published=True)["DASK (published in DASK)"]["s̄"]
        == "69.3"
    )


def test_a_partial_order_is_compared_at_its_first_step_only(finished):
    result = like(finished, "aka", 0, 0.5)
    result.setup["benchmark"] = "order1"
    assert list(table([result], "first-domain-mAP", with_published=True)) == ["aka"]
    result.matrix.seen[0] = "market1501"
    row = table([result], "first-domain-mAP", with_published=True)["sft (published)"]
    assert (row["step 1"], row["step 2"], row["δ"]) == ("70.6 ± 0.2", "–", "–")
    assert list(table([result], "final-mAP", with_published=True)) == ["aka"]


def test_the_caption_says_why_published_rows_are_missing_or_unlike(finished):
    def caption(result):
        return named([result], "final-mAP", with_published=True).caption

    assert "No published rows are known for order2-lpw" in caption(as_order(finished, "order2-lpw"))
    result = as_order(finished)
    assert "protocols differ" not in caption(result)
    result.setup["settings"]["data"] |= {"train_identities": None, "validation_identities": 50}
    assert "these runs train on all people" in caption(result)
    assert "50 training people of each domain were held out" in caption(result)
    result.setup["missing"] = ["grid"]
    assert "Published final scores are left out" in caption(result)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("benchmark,method,metric,d2,seen,unseen\norder1,Mine,mAP,70.5,61.2,\n", "utf-8"),
        (
            "From Table 2\n\nMethod;Seen;Metric;D2;Benchmark\r\n;;;;\r\nMine;61,2%;MAP;70,5;Order1",
            "utf-16",
        ),
    ],
)
def test_a_users_published_rows_join_ours(text, encoding, finished):
    Path("rows.csv").write_text(text, encoding)
    rows = table([as_order(finished)], "final-mAP", added="rows.csv")
    mine = rows["Mine (published)"]
    assert (mine["market1501"], mine["depot"], mine["s̄"], mine["ū"]) == ("–", "70.5", "61.2", "–")
    assert rows["DASK (published in DASK)"]["ū"] == "65.3"
    assert rows["LwF (published in PatchKD)"]["ū pooled"] == "47.2"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,score\nMine,3", "needs a header"),
        ("method,metric,seen\nMine,mAP,0.61", "fractions"),
        ("method,metric,seen\nMine,mAP,61,2", "more cells"),
        ("method,metric,seen\nMine,mAP,61.2/70.0", "not a score"),
        ("method,metric,seen\nMine,top-1,61", "neither mAP"),
        ("method,metric,seen\nMine,mAP,61\nMine,mAP,62", "twice"),
    ],
)
def test_faulty_published_rows_are_refused_before_anything_is_written(text, cause, finished):
    Path("rows.csv").write_text(text)
    with pytest.raises(lp.UserError, match=cause):
        lp.report(finished.folder, published_rows="rows.csv", output="out")
    assert not Path("out").exists()


def test_two_orders_stand_side_by_side(finished):
    first = [like(finished, "aka", 0, 0.5), like(finished, "sft", 0, 0.3)]
    second = [like(finished, "sft", 0, 0.4), like(finished, "new", 0, 0.1)]
    for result in second:
        result.matrix.seen.reverse()
        result.setup["domains"] = dict(reversed(result.setup["domains"].items()))
    assert main_table(lp.Study(first)) is None
    main = main_table(lp.Study([*first, *second]))
    plain = main.plain("main")
    seen = [plain.columns.index(f"{order}: s̄ mAP") for order in ("plaza → depot", "depot → plaza")]
    found = {row[0]: [row[place] for place in seen] for row in plain.texts()}
    assert found == {"aka": ["50.0", "–"], "sft": ["30.0", "40.0"], "new": ["–", "10.0"]}
    assert {cell for cell in plain.best if cell[1] in seen} == {(0, seen[0]), (1, seen[1])}
    assert r"\cmidrule(lr){2-5}\cmidrule(lr){6-9}" in main.latex("main")


def test_a_page_of_many_rows_answers_first_and_singles_out_a_few(no_figures):
    folder = REPOSITORY / "benchmarks/compact"
    rows = [
        folder / name for name in ("aka", "crl", "dkp", "ewc", "lwf", "lstkc", "sft", "spd", "fuse")
    ]
    text = lp.report(*rows, output="out").read_text()
    assert text.index("Best on the seen domains: dkp, with 52.3") < text.index("<table")
    assert re.findall(r"<tr><td>(.*?)<", text)[:3] == ["dkp", "lstkc", "fuse"]
    assert "<b>52.3 ± 0.2</b>" in text
    assert "single out dkp, lstkc, fuse, ewc, sft." in text
    assert all(Path("out", link).exists() for link in re.findall(r'href="([^#].*?)"', text))
    assert (
        "single out aka, lwf." in lp.report(*rows, output="out", highlight="aka, lwf").read_text()
    )
    with pytest.raises(lp.UserError, match="lwf"):
        lp.report(*rows, output="out", highlight="lfw")


def test_a_small_cost_keeps_its_digits(finished):
    result = like(finished, "aka", 0, 0.5)
    result.cost["trained_parameters"] = 5000
    assert table([result], "cost")["aka"]["trained parameters (M)"] == "0.0050"


def test_pairs_and_overlap_by_hand():
    sample = {
        "features": np.array([[0], [1], [3], [7]]),
        "identities": np.array([0, 0, 0, 1]),
        "views": np.array([0, 0, 1, 0]),
    }
    same, different = pair_distances([sample], "euclidean")
    assert (same.tolist(), different.tolist()) == ([3, 2], [7, 6, 4])
    assert overlap(np.array([0, 0, 0, 1]), np.array([1, 2]))[0] == 0.25


def test_a_method_keeps_its_colour(finished):
    (groups,) = lp.Study(
        [like(finished, name, 0, 0.5) for name in ("mine", "aka", "sft")]
    ).sections()
    assert Styles(groups).of(groups[1]) == Styles(groups[1:2]).of(groups[1])
    assert len({Styles(groups).of(group)["color"] for group in groups}) == 3


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], []
        self.links = []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name == "src"]
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text.append(data)


def test_a_partial_study_with_odd_names_and_without_its_data(tiny, own_sites):
    first, second, third = (
        f"{n}={own_sites / s}" for n, s in zip(NAMES, ("plaza", "depot", "campus"), strict=True)
    )
    data = {"domains": [first, second], "unseen": [third]}
    lp.compare("sft,joint", seeds=[0, 1, 2], **tiny | data, output="study")
    shutil.rmtree(own_sites)
    shutil.rmtree("study/sft/seed-2")
    Path("study/joint/seed-2/results.json").write_text('{"schema": 1, "ste')
    shown = bench("report", "study")
    assert shown.exit_code == 0
    assert "sft/seed-2" in shown.stderr
    assert "joint/seed-2" in shown.stderr

    page = Page("study/report.html")
    assert not page.tags & {"script", "link"}
    assert {*NAMES[:2], "joint †", "Lifelong re-identification report (partial)"} < set(page.text)
    assert all(link.startswith("#") or Path("study", link).is_file() for link in page.links)
    assert len(page.sources) == 7
    assert all(source.startswith("data:image/png") for source in page.sources)
    assert (
        len(list(Path("study/figures").glob("*.pdf")))
        == len(list(Path("study/figures").glob("*.png")))
        == 7
    )
    header, row, _ = csv.reader(
        io.StringIO(Path("study/tables/final-mAP.csv").read_text("utf-8-sig"))
    )
    assert header[2:6] == ["<script>", "<script> ±", "'=1+1", "'=1+1 ±"]
    assert 0 < float(row[2]) <= 100
    latex = Path("study/tables/final-mAP.tex").read_text()
    assert r"\textless{}script\textgreater{}" in latex
    assert latex.isascii()
    assert not re.search(r"(?<!\\)<script", Path("study/tables/final-mAP.md").read_text())


def test_pictures_only_on_request_and_missing_files_are_noted(run_copy):
    (run_copy / "losses.csv").unlink()
    shutil.rmtree(run_copy / "features")
    text = " ".join(Page(lp.report(run_copy, pictures=True)).text)
    assert "drawn at random" in text
    assert "loss logs are absent" in text
    assert "feature samples are absent" in text
    for name in ("matches-1", "worst-1", "maps-1"):
        assert (run_copy / f"figures/{name}.png").exists()
    lp.purge(run_copy, "plaza")
    assert not list(run_copy.glob("figures/*-1.*"))
    assert bench("report", "nowhere").exit_code == 2


def test_signs_that_the_default_font_lacks_come_from_another_or_give_one_warning(
    monkeypatch, caplog, recwarn
):
    # Tests cannot count on a Chinese font. This sign too is missing from the default one.
    sign, supplier = (
        "\u2322\U0001d49c",
        Path(matplotlib.get_data_path()) / "fonts/ttf/STIXGeneral.ttf",
    )
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(supplier)])
    with drawing([sign]):
        assert "STIXGeneral" in matplotlib.rcParams["font.family"]
    assert not caplog.records
    with drawing(["北门", "南门"]):
        figure = Figure()
        figure.suptitle("北门")
        figure.savefig(io.BytesIO())
    assert (len(caplog.records), len(recwarn)) == (1, 0)
    assert "No installed font has 北南门" in caplog.text


def test_the_trade_off_shows_forgetting_and_rows_from_before_a_correction_are_marked():
    folder = REPOSITORY / "benchmarks/compact"
    earlier = shutil.copytree(folder / "bi-c2r", Path("bi-c2r"))
    for file in earlier.glob("*/results.json"):
        content = json.loads(file.read_text())
        content["setup"]["revisions"]["bi-c2r"] = 1
        file.write_text(json.dumps(content))
    (groups,) = lp.load_study(earlier, folder / "lwf").sections()
    assert list(map(row_label, groups)) == ["bi-c2r ‡", "lwf"]
    (axis,) = score_figures.tradeoff(groups, Styles(groups)).axes
    means = [100 * np.mean([r.summary["mAP"]["forgetting"] for r in g.results]) for g in groups]
    assert [points.lines[0].get_xdata()[0] for points in axis.containers] == pytest.approx(means)
