import shutil

import pytest

import lreid_plugins as lp
from tests import scenes


@pytest.fixture(scope="session")
def model(run_of):
    return lp.Embedder(run_of("scatter").folder)


@pytest.fixture(scope="session")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    scenes.write_cameras(folder)
    scenes.write_video(folder / "yard.mp4", 3)
    scenes.write_mot(folder / "yard.txt", scenes.boxes(3))
    for camera, start in (
        ("door", "2026-05-04T09:00:00+02:00"),
        ("hall", "2026-05-05T09:00+02:00"),
    ):
        files = folder / f"{camera}.txt", folder / f"{camera}.mp4"
        lp.import_tracks(*files, camera, folder / "site", start=start)
    return folder


@pytest.fixture
def site(imported):
    """Two cameras of 16 tracks, with six crops each, a day apart."""
    return shutil.copytree(imported / "site", "site")


@pytest.fixture
def gallery(site, model):
    lp.add_to_gallery("gallery.db", site, model)
    lp.find_people("gallery.db")
    return "gallery.db"


@pytest.fixture
def record(imported):
    """Imports the video of the door, the hall or the yard."""

    def record(video, start="2026-05-04T09:00+02:00", site="site", camera=None, **options):
        files = imported / f"{video}.txt", imported / f"{video}.mp4"
        return lp.import_tracks(*files, camera or video, site, start=start, **options)

    return record


@pytest.fixture
def day(record, model):
    """A gallery of both cameras on one day. Track t of the hall is track t + 1 of the door."""
    record("door")
    record("hall", "2026-05-04T09:01+02:00")
    lp.add_to_gallery("day.db", "site", model)
    lp.find_people("day.db", "people.csv")
    return "day.db"
