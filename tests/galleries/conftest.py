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
