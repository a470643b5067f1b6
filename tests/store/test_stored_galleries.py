"""The gallery that release 9c0ce03 stored opens whole and goes on, also in another folder."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import lreid_plugins as lp
from lreid_plugins.galleries import database
from tests import scenes
from tests.helpers import REPOSITORY, bench


@pytest.fixture(autouse=True)
def stored(isolated, tmp_path):
    shutil.copytree(REPOSITORY / "tests/fixtures/format1-9c0ce03", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def model(stored):
    return lp.Embedder("scatter", plugins=["plugin.py"])


def rows(query):
    with closing(sqlite3.connect("gallery.db")) as connection:
        return connection.execute(query).fetchall()


def test_its_tracks_ids_and_vectors_are_as_they_were(model):
    queries = [f"SELECT track, vectors FROM {table}" for table in ("features", "originals")]
    queries += ["SELECT track, place, digest, time, box FROM crops"]
    tracks, before = rows("SELECT * FROM tracks"), list(map(rows, queries))
    found = sorted(lp.find_people("gallery.db").tracks)
    assert [track[: len(tracks[0])] for track in found] == tracks
    assert (list(map(rows, queries)), len(tracks)) == (before, 11)
    crop = min(Path("site").rglob("crops/*/*/*.jpg")).absolute()
    assert lp.search(model, crop, "gallery.db")[crop][0].path == crop
    assert lp.add_to_gallery("gallery.db", "site", model) == (0, 0)
    assert lp.count_visits("gallery.db").days[0].date == "2026-05-04"


def test_its_ids_stay_when_their_day_gains_tracks_and_its_table_still_applies(model):
    before = {track.id: track.person for track in lp.find_people("gallery.db").tracks}
    tracks, frames = scenes.write_mot("t.txt", scenes.boxes(1)), scenes.write_frames("frames")
    lp.import_tracks(tracks, frames, "yard", "site", start="2026-05-04T09:02Z", fps=10)
    assert lp.add_to_gallery("gallery.db", "site", model).tracks == 16
    after = lp.find_people("gallery.db", corrections="people.csv").tracks
    assert {track.id: track.person for track in after}.items() > before.items()


def test_an_erasure_takes_the_pages_and_searches_that_it_kept():
    crops = len(scenes.crops("site"))
    assert bench("gallery", "erase", "gallery.db", "--person=courier", "--yes").exit_code == 0
    assert len(scenes.crops("site")) == len(list(Path("site/crops").rglob("*.jpg"))) == crops - 6
    assert not [*Path().glob("*.html"), *Path("scatter").glob("searches/*")]


def test_it_is_read_without_a_change_where_it_cannot_be_written(monkeypatch):
    before = Path("gallery.db").read_bytes()
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with database.opened("gallery.db") as store:
        assert len(store.tracks()) == 11
    assert Path("gallery.db").read_bytes() == before
