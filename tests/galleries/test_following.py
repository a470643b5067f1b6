"""A gallery follows its site, and others can use it meanwhile."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lreid_plugins as lp
from lreid_plugins.galleries import adding, database
from tests import scenes
from tests.galleries.tables import rows_of, write


def tracks(gallery="g.db"):
    with database.opened(gallery) as store:
        return store.tracks()


@pytest.mark.parametrize("first", [None, "2026-05-03T23:50+02:00"])
def test_a_corrected_or_first_start_reaches_the_gallery(first, record, model):
    for start in (first, "2026-05-04T09:00+02:00"):
        record("door", start)
        lp.add_to_gallery("g.db", "site", model)
    earliest = tracks()[0]
    assert earliest.time_text(earliest.start) == "2026-05-04T09:00:00.000+02:00"
    assert ({track.day for track in tracks()}, len(tracks())) == ({"2026-05-04"}, 16)


def test_a_replaced_recording_goes_and_deleted_crops_remove_no_track(record, imported, model):
    record("door")
    lp.add_to_gallery("g.db", "site", model)
    tracked_again = scenes.write_mot("t.txt", scenes.boxes(1)[24:])
    lp.import_tracks(tracked_again, imported / "door.mp4", "door", "site", replace=True)
    for _ in range(2):
        lp.add_to_gallery("g.db", "site", model)
        assert (len(tracks()), len({track.recording for track in tracks()})) == (12, 1)
        shutil.rmtree("site/crops", ignore_errors=True)


def test_two_recordings_of_one_camera_at_one_time_are_refused(record, model):
    record("door")
    with pytest.raises(lp.UserError, match="At these times"):
        record("hall", camera="door")
    record("hall", camera="door", site="other")
    lp.add_to_gallery("g.db", "site", model)
    with pytest.raises(lp.UserError, match="count twice"):
        lp.add_to_gallery("g.db", "other", model)


@pytest.fixture
def rows(sites):
    images = sorted(sites.glob("plaza/000[0-3]/c1/*.png"))
    return [{"path": p, "camera": "door", "tracklet": p.parts[-3]} for p in images]


@pytest.mark.parametrize("more", [{}, {"recording": "monday"}])
def test_a_late_crop_joins_its_track_and_a_cameras_case_does_not_matter(more, rows, model):
    rows = [row | more for row in rows]
    lp.add_to_gallery("g.db", write("m.csv", rows[:-1]), model)
    rows[-1]["camera"] = "Door"
    assert lp.add_to_gallery("g.db", write("m.csv", rows), model) == (1, 1)
    assert [(t.camera, t.crops) for t in tracks()] == [("door", len(rows) // 4)] * 4


def test_rows_that_make_no_tracks_are_refused(rows, model):
    with pytest.raises(lp.UserError, match="rows that have no track"):
        lp.add_to_gallery("g.db", write("m.csv", [r | {"tracklet": -1} for r in rows]), model)
    restarting = [rows[0] | {"tracklet": n, "frame": 1} for n in range(400)]
    with pytest.raises(lp.UserError, match="counted from its own start"):
        lp.add_to_gallery("g.db", write("m.csv", restarting), model)


def test_unix_times_are_dates_and_a_cameras_own_seconds_do_not_mix_with_them(rows, model):
    rows = [row | {"time": 1_777_878_000 + n} for n, row in enumerate(rows)]
    lp.add_to_gallery("g.db", write("m.csv", rows[:3]), model)
    with pytest.raises(lp.UserError, match="has times like 2026-05-0"):
        lp.add_to_gallery("g.db", write("m.csv", [rows[-1] | {"time": 12}]), model)
    assert len(lp.erase_from_gallery("g.db", before="2026-06-01").tracks) == 1


def can_write(gallery):
    script = f"import sqlite3; sqlite3.connect({gallery!r}, 0).execute('BEGIN EXCLUSIVE')"
    return not subprocess.run([sys.executable, "-c", script], capture_output=True).returncode


def test_the_gallery_is_free_while_crops_are_embedded(site, model, monkeypatch):
    embed, was_free = adding.embed_readable, []

    def watched(*arguments):
        was_free.append(can_write("g.db"))
        return embed(*arguments)

    monkeypatch.setattr(adding, "embed_readable", watched)
    lp.add_to_gallery("g.db", site, model)
    assert was_free == [True]


def test_a_search_does_not_drop_the_lock_of_a_writer_in_its_process(gallery, site, model):
    query = Path(site, rows_of(Path(site, "manifest.csv"))[0]["path"])
    with database.opened(gallery, writes=True):
        lp.search(model, query, gallery)
        assert not can_write(gallery)
