import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import lreid_plugins as lp
from tests import scenes
from tests.helpers import bench, contents
from tests.scenes import write_coco, write_cvat, write_mot, write_ultralytics

ROWS = scenes.boxes(1)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return scenes.write_frames(tmp_path_factory.mktemp("scene") / "frames")


def crops(site):
    with Path(site, "manifest.csv").open() as file:
        return [
            (row["frame"], Path(site, row["path"]).read_bytes()) for row in csv.DictReader(file)
        ]


@pytest.fixture(scope="module")
def expected(frames):
    folder = frames.parent
    lp.import_tracks(write_mot(folder / "tracks.txt", ROWS), frames, "a", folder / "site")
    return crops(folder / "site")


def cvat_mot(rows):
    write_mot("export/gt/gt.txt", rows, "1,2,1.0", origin=0)
    Path("export/gt/labels.txt").write_text("car\nperson\n")
    return "export"


FORMS = {
    "ground truth": lambda: write_mot("gt.txt", ROWS[::-1], "1,1,0.5"),
    "no confidences": lambda: write_mot("t.txt", ROWS, "0,-1,-1,-1"),
    "classes from 0": lambda: write_mot("t.txt", ROWS, "0.8,0,3"),
    "CVAT's MOT": lambda: cvat_mot(ROWS),
    "labels of a video": lambda: write_ultralytics("labels", ROWS),
    "labels of images": lambda: write_ultralytics("labels", ROWS, "{:06}", 0.7),
    "CVAT": lambda: write_cvat("t.XML", ROWS),
    "CVAT's COCO": lambda: write_coco("t.json", ROWS),
    "COCO by name": lambda: write_coco("t.json", ROWS, "img1\\{:06}.jpg", 1),
}


def test_a_crop_has_exactly_its_boxs_pixels(frames, expected):
    site = lp.load_domain(frames.parent / "site")
    assert (site.name, site.is_track_site, len(expected)) == ("site", True, len(ROWS))
    frame, track, left, top, width, height = ROWS[29]
    (path,) = site.root.glob(f"crops/*/{track + 1:04}/{frame + 1:06}.jpg")
    whole = np.asarray(scenes.frames(1)[frame], float)
    assert (
        np.abs(Image.open(path) - whole[top : top + height, left : left + width]).mean() < 2.5
    )  # JPEG
    assert site.tracks[f"a/{track + 1}"] == (7, 12)


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_crops(form, frames, expected):
    assert lp.import_tracks(FORMS[form](), frames, "a", "site").dropped == {}
    assert crops("site") == expected


def test_a_video_gives_the_crops_of_its_frames_also_at_a_stride(expected):
    video = scenes.write_video("clip.mkv", codec="ffv1", pixels="bgr0")
    lp.import_tracks(write_mot("t.txt", ROWS), video, "a", "site")
    assert crops("site") == expected
    halved = [(frame // 2, *rest) for frame, *rest in ROWS if frame % 2]
    lp.import_tracks(write_ultralytics("labels", halved), video, "a", "half", stride=2)
    assert crops("half") == [crop for crop in expected if int(crop[0]) % 2 == 0]
    with pytest.raises(lp.UserError, match="has only 24 frames"):
        lp.import_tracks(write_mot("t.txt", [*ROWS, (30, 0, 0, 0, 20, 20)]), video, "a", "long")
    assert not Path("long").exists()


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([",", ", ", ";", "\t", " "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "Tracks of 1 May\n", "Frame,ID,Left,Top,W,H\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_mot_as_people_save_it(frames, expected, separator, end, title, encoding):
    text = write_mot("t.csv", ROWS[:24]).read_text().replace(",", separator).replace("\n", end)
    text = text.replace(".", ",") if separator == ";" else text
    Path("t.csv").write_bytes((title + text).encode(encoding))
    lp.import_tracks("t.csv", frames, "a", "site")
    assert crops("site") == expected[:24]


def test_what_is_dropped_is_counted_and_a_thinned_track_keeps_its_ends(frames):
    write_mot("gt.txt", ROWS, "1,1,1")
    more = ["1,50,1,1,20,40,0,1,1", "1,51,1,1,20,40,1,7,1", "1,-1,1,1,20,40,1,1,1"]
    more += ["1,52,400,1,20,40,1,1,1", "1,53,1,1,3,40,1,1,1", "1,54,1,1,20,40,1,1,0.1"]
    more += ["1,55,-9,141,30,40,1,1,1"] * 2
    Path("gt.txt").write_text(Path("gt.txt").read_text() + "\n".join(more))
    done = lp.import_tracks("gt.txt", frames, "a", "site", per_track=3, min_visibility=0.2)
    assert done.dropped.pop("thinned to 3 a track") == 48
    assert (list(done.dropped.values()), done.tracks, done.crops) == ([1] * 7, 17, 49)
    assert Image.open(next(Path("site").glob("crops/*/0055/*"))).size == (20, 20)
    assert lp.load_domain("site").tracks["a/1"] == (1, 6)


def test_cameras_add_up_and_importing_again_replaces_only_its_own(frames):
    flags = ["data", "import", write_mot("t.txt", ROWS), "--frames", frames, "--output=site"]
    for camera in ("a", "A", "../é"):
        assert "96 crops of 16 tracks" in bench(*flags, "--camera", camera).stdout
    before = contents("site")
    assert "replaced: 96" in bench(*flags, "--camera=a").stdout
    assert contents("site") == before
    mine = next(Path("site").glob("crops/a-*/0009")) / "notes.txt"
    mine.write_text("mine")
    write_mot("t.txt", ROWS[:8])
    bench(*flags, "--camera=a")
    assert (len(list(Path("site").rglob("*.jpg"))), mine.exists()) == (200, True)
    (found,) = lp.check_data("site")
    assert (found.counts["train"], found.problems) == (
        {"images": 200, "identities": 36, "cameras": 3},
        [],
    )


def written(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return Path(name).parts[0]


SIZED = "<meta><original_size><width>640</width><height>320</height></original_size></meta>"
ENTITY = '<!DOCTYPE a [<!ENTITY e "x">]><annotations>&e;</annotations>'
REFUSED = {
    "entities": lambda: written("t.xml", ENTITY),
    "not whole XML": lambda: written("t.xml", "<annotations><track"),
    "640x320": lambda: write_cvat("t.xml", ROWS, SIZED),
    "not whole COCO": lambda: written("t.json", "[]"),
    "no track ids": lambda: write_ultralytics("l", [(0, -0.4, 1, 1, 20, 40)]),
    "a confidence in others": lambda: written("l/a_1.txt", "0 .5 .5 .1 .5 3\n0 .2 .5 .1 .5 .4"),
    "Polygons": lambda: written("l/a_1.txt", "0 .1 .1 .2 .2 .3 .1 .2 .4 7"),
    "--first-frame 0": lambda: write_mot("t.txt", [(-1, 0, 1, 1, 20, 40)]),
    "only 24 frames": lambda: write_mot("t.txt", [(24, 0, 1, 1, 20, 40)]),
    "outside the frames": lambda: write_mot("t.txt", [(0, 0, 900, 500, 20, 40)]),
    "two boxes": lambda: write_mot("t.txt", [(0, 0, 1, 1, 20, 40), (0, 0, 50, 1, 20, 40)]),
    "--label": lambda: write_mot("t.txt", ROWS, "1,3,1"),
    "columns must be": lambda: written("t.csv", "frame,id,x1,y1,x2,y2\n1,1,5,5,30,60"),
    "row 2": lambda: written("t.txt", "1,1,5,5,30,60\n2,1,5,x,30,60"),
    "not a number": lambda: written("t.txt", "1,1,5,nan,30,60"),
    "no tracked box": lambda: written("t.txt", "\n"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_ambiguous_or_does_not_match_is_refused(cause, frames):
    done = bench("data", "import", REFUSED[cause](), "--frames", frames, "--camera=a", "--output=s")
    assert (done.exit_code, cause in done.stderr, Path("s").exists()) == (2, True, False), (
        done.stderr
    )


def test_missing_frames_and_other_peoples_folders_are_refused(frames):
    tracks, own = write_mot("t.txt", ROWS[4:40]), shutil.copytree(frames, "frames")
    with pytest.raises(lp.UserError, match="no track site"):
        lp.import_tracks(tracks, frames, "a", own)
    written("labelled/manifest.csv", "path,camera,tracklet,frame,person\n")
    with pytest.raises(lp.UserError, match="left as it is"):
        lp.import_tracks(tracks, frames, "a", "labelled")
    Path("frames/000001.png").unlink()
    with pytest.raises(lp.UserError, match="--first-frame 2"):
        lp.import_tracks(tracks, own, "a", "site")
    lp.import_tracks(tracks, own, "a", "site", first_frame=2)
    lp.import_tracks(tracks, frames, "a", "whole")
    assert [crop for _, crop in crops("site")] == [crop for _, crop in crops("whole")]
    Path("frames/000005.png").unlink()
    with pytest.raises(lp.UserError, match="is missing"):
        lp.import_tracks(tracks, own, "a", "site", first_frame=2)
