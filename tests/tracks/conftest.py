import pytest

import lreid_plugins as lp
from tests import scenes


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    return scenes.write_frames(tmp_path_factory.mktemp("scene") / "frames")


@pytest.fixture(scope="session")
def expected(frames):
    """The crops of the whole scene, which one test compares with its pixels."""
    tracks = scenes.write_mot(frames.parent / "tracks.txt", scenes.boxes(1))
    lp.import_tracks(tracks, frames, "a", frames.parent / "site")
    return scenes.crops(frames.parent / "site")
