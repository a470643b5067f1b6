"""A site holds recordings, and labels are tied to them."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lreid_plugins as lp
from lreid_plugins.tracks import sheet, site
from tests import scenes
from tests.helpers import bench, contents, people_table
from tests.scenes import crops, write_mot

ROWS = scenes.boxes(1)
RENUMBERED = [(frame, 15 - track, *box) for frame, track, *box in ROWS]


def add(frames, rows=ROWS, camera="a", **more):
    return lp.import_tracks(write_mot("t.txt", rows), frames, camera, "site", **more)


def test_cameras_add_up_and_the_same_import_changes_nothing(frames):
    flags = ["data", "import", write_mot("t.txt", ROWS), "--frames", frames, "--output=site"]
    for camera in ("a", "A", "../é"):
        assert "96 crops of 16 tracks" in bench(*flags, "--camera", camera).stdout
    before = contents("site")
    assert bench(*flags, "--camera=a").exit_code == 0
    assert contents("site") == before
    (found,) = lp.check_data("site")
    assert found.counts["train"] == {"images": 288, "identities": 48, "cameras": 3}
    assert found.problems == []


def test_a_second_recording_is_kept_beside_the_first(frames, expected):
    first = add(frames)
    second = add(scenes.write_frames("tuesday", camera=2), scenes.boxes(2))
    assert (first.recording != second.recording, second.replaced) == (True, 0)
    assert set(expected) < set(crops("site"))
    assert lp.load_domain("site").counts()["train"] == {
        "images": 192,
        "identities": 32,
        "cameras": 1,
    }
    with pytest.raises(lp.UserError, match="unclear which to replace"):
        add(scenes.write_frames("wednesday", camera=3), scenes.boxes(3), replace=True)


def test_other_tracks_of_the_same_frames_replace_their_own_only_when_asked(frames):
    first, other = add(frames), add(frames, camera="b")
    mine = next(Path("site").glob("crops/a-*/0009")) / "notes.txt"
    mine.write_text("mine")
    before = contents("site")
    with pytest.raises(lp.UserError, match="--replace"):
        add(frames, ROWS[8:])
    assert contents("site") == before

    again = add(frames, ROWS[8:], replace=True)
    assert (again.replaced, mine.exists()) == (96, True)
    assert len(list(Path("site/crops").rglob("*.jpg"))) == 96 + 88
    assert [each.sheet.exists() for each in (first, other, again)] == [False, True, True]


def test_the_contact_sheet_shows_a_track_in_each_row_and_is_no_crop(frames, finished):
    done = add(frames)
    tile = Image.open(done.sheet).crop((sheet.LABEL_WIDTH, 0, sheet.LABEL_WIDTH + 64, 128))
    crop = Image.open(next(Path("site").glob("crops/*/0001/000001.jpg"))).resize((64, 128))
    assert np.abs(np.asarray(tile, float) - crop).mean() < 5
    assert len(lp.embed(finished.folder, "site").paths) == 96


@pytest.mark.parametrize("killed_in", ["_move_in", "_clear_unlisted"])
def test_the_next_import_clears_what_a_killed_one_left(frames, monkeypatch, killed_in):
    add(frames)
    original = getattr(site.Site, killed_in)

    def killed(self, *arguments):
        if arguments:
            original(self, *arguments)
        if Path("site/.in-transit").exists():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(site.Site, killed_in, killed)
        add(frames, RENUMBERED, replace=True)
    assert (len(list(Path("site/crops").rglob("*.jpg"))), len(crops("site"))) == (192, 96)
    add(frames, camera="b")
    assert len(list(Path("site/crops").rglob("*.jpg"))) == len(crops("site")) == 192
    assert len(list(Path("site/contact-sheets").iterdir())) == 2


def rewrite_links(change):
    with Path("links.csv").open() as file:
        rows = list(csv.DictReader(file))
    with Path("links.csv").open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | change(row) for row in rows)


def labels():
    domain = lp.load_domain("links.csv")
    return {record.path: record[1:] for record in (*domain.train, *domain.test)}


def test_links_are_tied_to_their_import_and_survive_a_spreadsheet(frames, finished):
    add(frames, camera="01")
    add(hall := scenes.write_frames("hall", camera=3), scenes.boxes(3), camera="02")
    people_table(finished.folder, "site", "links.csv")
    before = labels()
    rewrite_links(lambda row: {"camera": int(row["camera"]), "tracklet": float(row["tracklet"])})
    add(scenes.write_frames("tuesday", camera=2), scenes.boxes(2), camera="01")
    assert (labels(), len(before)) == (before, 192)

    add(hall, scenes.boxes(3)[8:], camera="02", replace=True)
    with pytest.raises(lp.UserError, match="imported again"):
        labels()


@pytest.mark.parametrize("encoding", ["cp1251", "gbk", "utf-8", "utf-16"])
def test_names_are_right_or_the_file_is_refused(encoding):
    name = "王芳" if encoding == "gbk" else "Иван"
    text = f"path,person,split\na.png,{name},train\nb.png,{name},train\n"
    Path("m.csv").write_bytes(text.encode(encoding))
    if encoding.startswith("utf"):
        assert {record.identity for record in lp.load_domain("m.csv").train} == {name}
    else:
        with pytest.raises(lp.UserError, match="Save it as UTF-8"):
            lp.load_domain("m.csv")
