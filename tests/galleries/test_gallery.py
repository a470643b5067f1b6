"""A gallery over days: adding, searching, upgrading, people and drift."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

import lreid_plugins as lp
from lreid_plugins.data.generated import SITES, render
from lreid_plugins.galleries import database
from tests import scenes
from tests.galleries.tables import rows_of, write
from tests.helpers import bench


def test_a_crop_has_its_time_and_box(imported):
    rows = rows_of(imported / "site/manifest.csv")
    assert (rows[5]["time"], rows[5]["box"]) == ("2026-05-04T09:00:00.500+02:00", "10 21 48 96")
    frames, tracks = scenes.write_frames("frames"), imported / "door.txt"
    for flags in (["--start=2026-05-04"], ["--fps=4"], ["--start=04/05/2026", "--fps=4"]):
        done = bench(
            "data", "import", tracks, "--frames", frames, "--camera=a", "--output=s", *flags
        )
        assert done.exit_code == 2 and not Path("s").exists()
    lp.import_tracks(tracks, frames, "a", "s", start=100, fps=4)
    lp.import_tracks(tracks, frames, "a", "s")
    assert rows_of("s/manifest.csv")[5]["time"] == "101.250"


def test_adding_twice_changes_nothing_and_searching_needs_no_crops(
    gallery, site, model, monkeypatch
):
    monkeypatch.setattr("lreid_plugins.galleries.finding.TRACKS_AT_ONCE", 3)
    query = Path(shutil.copy(next(Path(site).glob("crops/hall*/0003/*.jpg")), "query.jpg"))
    expected = {t: lp.search(model, query, site, top=5, tracks=t)[query] for t in (False, True)}
    shutil.rmtree(Path(site, "crops"))
    assert lp.add_to_gallery(gallery, site, model) == (0, 0)
    for tracks, matches in expected.items():
        found = lp.search(model, query, gallery, top=5, tracks=tracks)[query]
        assert [m.path for m in found] == [m.path.absolute() for m in matches]
        assert [m.distance for m in found] == pytest.approx([m.distance for m in matches], abs=1e-5)

    def search(*flags):
        done = bench("search", model.source, query, gallery, "--json", "--top=500", *flags)
        return json.loads(done.stdout)["queries"][0]["matches"] if not done.exit_code else None

    assert search("--camera=door") == search("--before=2026-05-05T00:00Z")
    late = search("--after=2026-05-05T07:00:01.75Z")
    assert (len(late), {match["camera"] for match in late}) == (24, {"hall"})
    assert late[0]["person"][0] == "p" and late[0]["time"].startswith("2026-05-05T09:00:0")
    assert search("--after=2027-01-01") == []
    assert search("--camera=dor") is search("--after=5") is None


def test_bare_manifests_are_recordings_of_their_own(sites, model):
    for day in ("plaza", "depot", "plaza"):
        images = sorted((sites / day).rglob("*.png"))
        rows = [{"File": p, "Cam": p.parent.name, "Track": p.parts[-3]} for p in images]
        lp.add_to_gallery("g.db", write("day.csv", rows, delimiter=";"), model)
    tracks = lp.find_people("g.db").tracks
    assert (len({t.recording for t in tracks}), sum(t.crops for t in tracks)) == (2, 2 * len(rows))
    lp.add_to_gallery("named.db", write("day.csv", [r | {"recording": 1} for r in rows]), model)
    others = [r | {"recording": 1, "File": str(r["File"]).replace("plaza", "night")} for r in rows]
    as_days = [row | {"time": 46146.375 + n / 86400} for n, row in enumerate(rows)]
    with pytest.raises(lp.UserError, match="day numbers"):
        lp.add_to_gallery("days.db", write("day.csv", as_days), model)
    with pytest.raises(lp.UserError, match="a name of its own"):
        lp.add_to_gallery("named.db", write("day.csv", others), model)


@pytest.mark.parametrize("name", ["scatter", "sft"])
def test_another_model_is_refused_until_the_gallery_is_upgraded(name, run_of, site):
    run, query = run_of(name).folder, next(Path(site).rglob("0*.jpg"))
    lp.add_to_gallery("g.db", site, first := lp.Embedder(run, 1))
    for refused in (
        lambda: lp.search(run, query, "g.db"),
        lambda: lp.add_to_gallery("g.db", site, run),
    ):
        with pytest.raises(lp.UserError, match="lreid-bench upgrade"):
            refused()
    with pytest.raises(lp.UserError, match="another run"):
        lp.upgrade_gallery(run_of("aka").folder, "g.db")
    for _ in range(2):
        assert "192 features" in bench("upgrade", run, "g.db").stdout
    lp.embed(first, site, "old.npz")
    found, expected = (lp.search(run, query, g)[query] for g in ("g.db", "old.npz"))
    assert [m.distance for m in found] == pytest.approx([m.distance for m in expected], abs=1e-5)


def test_check_names_the_camera_that_has_a_colour_cast(model):
    rows = []
    for day, camera, person in ((d, c, p) for d in (0, 1) for c in ("c1", "c2") for p in range(40)):
        image = render(SITES["demo-plaza"], f"{40 * day + person:04}/{camera}/0.png")
        if (day, camera) == (1, "c2"):
            image = Image.blend(image, Image.new("RGB", image.size, "red"), 0.4)
        image.save(path := f"{len(rows)}.png")
        rows.append({"path": path, "camera": camera, "tracklet": person, "recording": day})
    lp.add_to_gallery("g.db", write("site.csv", rows), model)
    done = bench("gallery", "check", "g.db")
    fine, drifted = done.stdout.splitlines()
    assert (done.exit_code, fine[:13], drifted[:15]) == (3, "c1: as before", "c2: has drifted")
    assert f"lreid-bench extend {model.source}" in drifted


def test_other_files_newer_formats_and_second_writers_are_refused(
    gallery, site, model, monkeypatch
):
    Path("notes.txt").write_text("Not a gallery. " * 20)
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    for file in ("notes.txt", "other.db"):
        before = Path(file).read_bytes()
        with pytest.raises(lp.UserError, match="no gallery"):
            lp.add_to_gallery(file, site, model)
        assert Path(file).read_bytes() == before
    monkeypatch.setattr(database, "PATIENCE", 0.05)
    with database.opened(gallery, writes=True) as store:
        store.execute("PRAGMA user_version = 3")
        with pytest.raises(lp.UserError, match="Another process"):
            lp.find_people(gallery)
    with pytest.raises(lp.UserError, match="has format 3"):
        lp.find_people(gallery)
