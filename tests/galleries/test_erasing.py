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
from lreid_plugins._utils.files import PARTIAL_SUFFIX
from lreid_plugins.galleries import database
from tests import scenes
from tests.galleries.tables import rows_of, write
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
        paths = [file for track in theirs for file in store.files_of(track)]
        query = "SELECT vectors FROM {} JOIN tracks ON id = track WHERE person = ?"
        blobs = [
            b
            for t in ("features", "originals")
            for (b,) in store.execute(query.format(t), [person])
        ]
    traces = [
        *(str(p).partition("/site/")[2].encode() for p in paths),
        *(blob[:48] for blob in blobs),
    ]
    assert sum(trace in Path(gallery).read_bytes() for trace in traces) > len(paths)
    asking = Path(shutil.copy(paths[0], "query.jpg"))
    before, files = lp.search(model, asking, gallery, top=500)[asking], contents(".")

    assert (
        "exactly these tracks"
        in bench("gallery", "erase", gallery, "--person", person.upper()).stdout
    )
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


def crops_in(folder):
    return set(Path(folder).rglob("crops/*/*/*.jpg"))


def test_tracks_go_by_the_names_that_search_prints_and_the_dry_run_lists_all(day, model):
    query = shutil.copy(min(Path("site").glob("crops/door*/0006/*")), "query.jpg")
    bench("search", model.source, query, "site", "--picture=found.png")
    lp.review_gallery(day, "review.html")
    lp.embed(model, "site", "mine.npz")
    found = bench("search", model.source, query, day, "--tracks", "--top=1").stdout
    track, before = found.partition("  track ")[2].split()[0], crops_in("site")

    dry = bench("gallery", "erase", day, "--track", track).stdout
    assert "hall/" in dry.partition("look like the same person")[2]
    done = bench("gallery", "erase", day, "--track", track, "--yes")
    gone = [*before - crops_in("site"), Path("found.png"), Path("review.html")]
    assert (done.exit_code, len(gone)) == (0, 8)
    assert all(str(file) in dry and not file.exists() for file in gone)
    assert "mine.npz is a file of `embed`" in done.stdout and Path("mine.npz").exists()
    assert len(rows_of("people.csv")) == 31


def test_the_dry_run_of_a_person_gives_the_command_for_exactly_those_tracks(day):
    tracks = lp.find_people(day).tracks
    person = tracks[5].person
    dry = bench("gallery", "erase", day, "--person", person).stdout
    lp.find_people(day, anew=True)
    assert bench(*shlex.split(dry.rpartition("lreid-bench")[2])).exit_code == 0
    left = {track.id for track in lp.find_people(day).tracks}
    assert left == {track.id for track in tracks if track.person != person}


@pytest.mark.parametrize("options", [{}, {"per_track": 3}, {"renumbered": True}])
def test_no_later_import_cuts_them_from_that_footage_again(options, day, imported, model):
    (track,) = [t for t in lp.find_people(day).tracks if t.name[::2] == ("door", "6")]
    lp.erase_from_gallery(day, tracks=str(track.name))
    rows = scenes.boxes(1)
    if options.get("renumbered"):
        rows = [(f, 40 - t, x + 2, y + 1, w, h) for f, t, x, y, w, h in rows]
    tracks, per_track = scenes.write_mot("t.txt", rows), options.get("per_track", 16)
    again = lp.import_tracks(
        tracks, imported / "door.mp4", "door", "site", replace=True, per_track=per_track
    )
    door = [row for row in rows_of("site/manifest.csv") if row["camera"] == "door"]
    theirs = [r for r in door if 7 <= int(r["frame"]) <= 12 and 75 < int(r["box"].split()[0]) < 99]
    assert (again.tracks, theirs) == (15, [])
    lp.add_to_gallery(day, "site", model)
    assert len(lp.find_people(day).tracks) == 31


@pytest.fixture
def project(record, model):
    record("door", site="project/site")
    lp.add_to_gallery("project/g.db", "project/site", model)
    lp.find_people("project/g.db")
    lp.review_gallery("project/g.db", "project/review.html")
    return Path("project")


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_project_that_was_copied_or_moved_erases_its_own_files(carry, project):
    before = contents(project)
    carry(project, "elsewhere")
    assert bench("gallery", "erase", "elsewhere/g.db", "--before=30d", "--yes").exit_code == 0
    assert not list(Path("elsewhere").rglob("*.jpg")) and not Path("elsewhere/review.html").exists()
    assert carry is shutil.move or contents(project) == before


@pytest.mark.parametrize("flag", ["--moved=away", "--gone"])
def test_a_site_that_cannot_be_found_must_be_accounted_for(flag, project):
    shutil.move(project / "site", "away")
    command = ["gallery", "erase", project / "g.db", "--before=30d", "--yes"]
    assert "--moved SITE" in bench(*command).stderr
    assert len(lp.find_people(project / "g.db").tracks) == 16
    assert bench(*command, flag).exit_code == 0
    assert len(crops_in("away")) == (96 if flag == "--gone" else 0)


def test_an_erasure_that_stops_is_visibly_unfinished_until_it_is_repeated(project, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    gallery = project / "g.db"
    person = lp.find_people(gallery).tracks[0].person
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lreid_plugins.tracks.site.Site.forget", stop)
        lp.erase_from_gallery(gallery, person=person)
    assert "has not finished" in bench("gallery", "people", gallery).stderr
    finished = lp.erase_from_gallery(gallery, person=person)
    assert len(crops_in(project)) == 96 - 6 * len(finished.tracks) < 96
    assert bench("gallery", "people", gallery).exit_code == 0


def test_what_a_killed_review_has_left_goes_too(project):
    partial = project / f".review.html.12345678{PARTIAL_SUFFIX}"
    for clear in (
        lambda: lp.review_gallery(project / "g.db", project / "review.html"),
        lambda: lp.erase_from_gallery(project / "g.db", before="30d"),
    ):
        partial.write_text("half a page")
        clear()
        assert not partial.exists()


def test_a_read_only_gallery_is_refused_first_and_others_cannot_read_one(project, monkeypatch):
    assert (project / "g.db").stat().st_mode & 0o777 == 0o600
    before = contents(project)
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "g.db")  # For root too.
    with pytest.raises(lp.UserError, match="read-only"):
        lp.erase_from_gallery(project / "g.db", before="30d")
    assert contents(project) == before


def test_tracks_without_a_date_keep_a_limit_of_age_from_succeeding(record, model):
    record("door")
    record("hall", start=None)
    lp.add_to_gallery("g.db", "site", model)
    command = ["gallery", "erase", "g.db", "--before=30d", "--yes"]
    assert (bench(*command).exit_code, len(crops_in("site"))) == (3, 96)
    assert (bench(*command, "--undated").exit_code, len(crops_in("site"))) == (0, 0)


def test_a_limit_of_age_can_spare_named_people(day):
    rows = rows_of("people.csv")
    lp.find_people(day, corrections=write("names.csv", [rows[0] | {"person": "guard"}]))
    lp.erase_from_gallery(day, before="2026-06-01", spare_named=True)
    assert [track.person for track in lp.find_people(day).tracks] == ["guard"]


def test_it_says_when_a_purge_would_leave_nothing_and_how_to_learn_again(record, tiny):
    record("door")
    record("hall")
    lp.run("scatter", **tiny | {"domains": ["site"], "unseen": []}, output="run")
    lp.add_to_gallery("g.db", "site", "run")
    person = lp.find_people("g.db").tracks[0].person
    *_, purge, again = lp.erase_from_gallery("g.db", person=person).consequences
    assert "leaves an untrained model" in again
    for command in (purge + again.partition("again without them:")[2]).split("lreid-bench")[1:]:
        assert bench(*shlex.split(command.replace("&&", ""))).exit_code == 0
    assert lp.Embedder("run").sites == ["site-2"]


def killed_before_committing(monkeypatch):
    connect = sqlite3.connect

    def doomed(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 1")  # So that the file itself has been written to.
        connection.set_trace_callback(
            lambda sql: (
                sql == "COMMIT"
                and connection.total_changes
                and os.kill(os.getpid(), signal.SIGKILL)
            )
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
