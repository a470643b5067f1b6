import shutil
from pathlib import Path

import pytest

import lreid_plugins as lp
from tests.helpers import TINY, bench, contents, picture

pytestmark = pytest.mark.slow


def test_purge_leaves_no_name_path_or_feature_of_the_site(tiny, own_sites, sites):
    for person in list((own_sites / "plaza").iterdir()):
        person.rename(person.with_name(f"98765{person.name}"))
    run = lp.run("aka", **tiny | {"domains": [own_sites / "plaza", sites / "depot"]}).folder
    image = next((own_sites / "plaza").rglob("*.png"))
    assert bench("search", run, image, own_sites / "plaza").exit_code == 0
    (run / "report.html").write_text("pictures")
    features = len(list(run.glob("features/*")))
    assert any(b"987650" in content for content in contents(run).values())

    purged = bench("purge", run, "--domain=plaza")
    assert "weights remain" in purged.stdout
    assert not any(b"9876500" in content for content in contents(run).values())
    assert len(list(run.glob("features/*"))) == features - 5
    assert not (run / "report.html").exists()
    assert bench("purge", run, "--domain=plaza").exit_code == 0
    assert bench("purge", run, "--domain=plazza").exit_code == 2
    assert lp.extend(run, sites / "night").steps[2]["scores"]["plaza"] is None


def test_purge_removes_stored_images(tiny, sites):
    run = lp.run("replay", **tiny).folder
    assert "cannot be extended" in bench("purge", run, "--domain=plaza").stdout
    assert not list(run.glob("checkpoints/resume*"))
    assert lp.Embedder(run).step == 2
    assert bench("extend", run, "--domain", sites / "night").exit_code == 2


def holders(folder, secret=b"9876500"):
    return [path for path, content in contents(folder).items() if secret in content]


@pytest.fixture
def named(own_sites):
    """Sites whose people's names, and so their images' paths, can be searched for."""
    for site, mark in (("plaza", "98765"), ("depot", "87654")):
        for person in list((own_sites / site).glob("0*")):
            person.rename(person.with_name(f"{mark}{person.name}"))
    return {"domains": [own_sites / "plaza", own_sites / "depot"]}


def test_each_domain_that_is_named_is_purged_and_a_dry_run_only_lists_it(tiny, named):
    run = lp.run("sft", **tiny | named).folder
    (run / "splits/.a.json.1234.partial").write_text("987650001")
    lp.report(run, pictures=True, output="elsewhere")
    for mine in ("elsewhere/figures/my-matches.png", run / "figures/tsne-for-the-talk.pdf"):
        picture(Path(mine))
    before, flags = contents("."), ["purge", run, "--domain=plaza", "--domain=depot"]
    listed = bench(*flags, "--dry-run").stdout
    assert bench(*flags, "--domain=typo").exit_code == 2
    assert contents(".") == before
    assert bench(*flags).exit_code == 0
    gone = {path.resolve() for path in before.keys() - contents(".").keys()}
    would = [line.removeprefix("Would remove ") for line in listed.splitlines() if "Would" in line]
    assert gone == {Path(path).resolve() for path in would}
    assert holders(run) == holders(run, b"8765400") == []
    assert {"report.html", "matches-1.png", "matches-1.pdf"} < {path.name for path in gone}
    assert not {"my-matches.png", "tsne-for-the-talk.pdf", "cmc.png"} & {path.name for path in gone}


def test_a_study_with_a_grid_is_purged_whole_and_still_opens(tiny, named, sites, no_figures):
    settings = TINY | {"data.validation_identities": 1}
    arguments = tiny | named | {"settings": settings, "grid": {"lwf.weight": [1, 2]}}
    before = lp.compare("sft,lwf,replay", **arguments, output="study")
    shutil.copytree("study/sft/seed-0", "study/sft/.edited-seed-0-1")
    shutil.copytree("study/sft/seed-0", "study/lwf/.0123abcd.partial")
    Path("study/report.html").write_text("987650001")
    assert {path.parts[0] for path in holders("study")} > {"grid.trials", "sft", "lwf", "replay"}

    assert bench("purge", "study", "--domain=plaza").exit_code == 0
    assert holders("study") == []
    assert holders("study", b"8765400")
    assert not list(Path("study").rglob("first-step-*"))
    after = lp.load_study("study")
    assert [r.summary for r in after.results] == [r.summary for r in before.results]
    assert (after.trials, after.results[0].seen) == (before.trials, ["plaza", "depot"])
    assert "plaza" in lp.report("study").read_text()
    assert lp.extend("study/lwf/seed-0", sites / "night").matrix.score(3, "depot") > 0


def test_purging_an_unseen_domain_keeps_the_stored_images_of_the_others(tiny, sites):
    run = lp.run("replay", **tiny).folder
    assert "cannot be extended" not in bench("purge", run, "--domain=campus").stdout
    assert lp.extend(run, sites / "night").finished
