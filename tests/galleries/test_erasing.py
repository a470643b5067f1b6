"""Forgetting, and changes that stop half way."""

import os
import resource
import shlex
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import lreid_plugins as lp
from lreid_plugins.galleries import database
from tests.helpers import bench, contents


def dump(gallery):
    with closing(sqlite3.connect(gallery)) as connection:
        return list(connection.iterdump())


def test_nothing_of_an_erased_person_is_left_and_others_are_untouched(gallery, site, model):
    lp.upgrade_gallery(model, gallery)  # It leaves old pages behind.
    lp.review_gallery(gallery, "review.html")
    person = lp.find_people(gallery).tracks[0].person
    with database.opened(gallery) as store:
        theirs = store.tracks("person = ?", [person])
        paths = [crop.path for track in theirs for crop in store.crops(track.id)]
        query = "SELECT vectors FROM {} JOIN tracks ON id = track WHERE person = ?"
        blobs = [
            b
            for t in ("features", "originals")
            for (b,) in store.execute(query.format(t), [person])
        ]
    traces = [*map(str.encode, paths), *(blob[:48] for blob in blobs)]
    assert sum(trace in Path(gallery).read_bytes() for trace in traces) > len(paths)
    asking = Path(shutil.copy(paths[0], "query.jpg"))
    before, files = lp.search(model, asking, gallery, top=500)[asking], contents(".")

    assert "add --yes" in bench("gallery", "erase", gallery, "--person", person.upper()).stdout
    assert contents(".") == files
    assert bench("gallery", "erase", gallery, "--person", person, "--yes").exit_code == 0
    left = b"".join(file.read_bytes() for file in Path().glob("gallery.db*"))
    assert not any(trace in left for trace in traces)
    assert not any(map(Path.exists, map(Path, [*paths, "review.html"])))
    assert len(lp.load_domain(site).train) == 192 - len(paths)
    after = lp.search(model, asking, gallery, top=500)[asking]
    assert [(m.path, m.person) for m in after] == [
        (m.path, m.person) for m in before if m.person != person
    ]
    assert bench("gallery", "erase", gallery, "--person", person, "--yes").exit_code == 2


def test_what_was_erased_is_not_added_again_and_a_users_crops_stay(site, model):
    Path(site, "crops").rename(Path(site, "mine"))
    manifest = Path(site, "manifest.csv")
    manifest.write_text(manifest.read_text().replace("crops/", "mine/"))
    lp.add_to_gallery("g.db", site, model)
    files, erasure = contents(site), lp.erase_from_gallery("g.db", before="2026-05-05T00:00Z")
    assert {track.camera for track in erasure.tracks} == {"door"} and contents(site) == files
    assert "96 crops are your own files" in erasure.consequences[0]
    assert lp.add_to_gallery("g.db", site, model).tracks == 0


def test_it_gives_the_command_that_removes_that_visit_alone(imported, tiny):
    for camera, start in (("door", 0), ("hall", 86400)):
        files = imported / f"{camera}.txt", imported / f"{camera}.mp4"
        lp.import_tracks(*files, camera, camera, start=start)
    lp.run("scatter", **tiny | {"domains": ["site=door"]}, output="run")
    lp.extend("run", "site=hall")
    for site in ("door", "hall"):
        lp.add_to_gallery("g.db", site, "run")
    advice = lp.erase_from_gallery("g.db", before=1000).consequences[-1]
    assert bench(*shlex.split(advice.partition("lreid-bench")[2])).exit_code == 0
    assert lp.Embedder("run").sites == ["site-2"]
    assert lp.upgrade_gallery("run", "g.db") == 96


def killed_before_committing(monkeypatch):
    connect = sqlite3.connect

    def doomed(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 1")  # So that the file itself has been written to.
        connection.set_trace_callback(
            lambda sql: sql == "COMMIT" and os.kill(os.getpid(), signal.SIGKILL)
        )
        return connection

    monkeypatch.setattr(sqlite3, "connect", doomed)


def on_a_full_disk(monkeypatch):
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("fault", "status"), [(killed_before_committing, -9), (on_a_full_disk, 1)])
@pytest.mark.parametrize("command", ["add", "upgrade", "erase"])
def test_a_change_that_stops_leaves_the_gallery_as_it_was(
    command, fault, status, site, sites, model, monkeypatch
):
    first = lp.Embedder(model.source, 1)
    lp.add_to_gallery("g.db", site, first)
    rows = [f"{path},c,{n // 3}" for n, path in enumerate(sorted(sites.glob("plaza/*/*/*.png")))]
    Path("day.csv").write_text("\n".join(["path,camera,tracklet", *rows]))
    change = {
        "add": lambda: lp.add_to_gallery("g.db", "day.csv", first),
        "upgrade": lambda: lp.upgrade_gallery(model, "g.db"),
        "erase": lambda: lp.erase_from_gallery("g.db", before="2026-05-05T00:00Z"),
    }[command]
    before = dump("g.db")
    if not (child := os.fork()):
        try:
            fault(monkeypatch)
            change()
        except lp.TrainingError:
            os._exit(1)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status
    assert dump("g.db") == before
    change()
    assert dump("g.db") != before
