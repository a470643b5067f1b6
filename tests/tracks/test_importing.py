"""Tracker files are read, not guessed."""

import json
import re
import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import lreid_plugins as lp
from tests import scenes
from tests.helpers import bench
from tests.scenes import crops, write_coco, write_cvat, write_mot, write_ultralytics

ROWS = scenes.boxes(1)


def written(name, text):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_text(text)
    return Path(name).parts[0]


def imported(tracks, frames, *flags, site="site"):
    return bench(
        "data", "import", tracks, "--frames", frames, "--camera=a", "--output", site, *flags
    )


def cells(frame, track, left, top, width, height):
    """Each column that a table may have, with frames from 1 and pixels from 0."""
    named = {"frame": frame + 1, "track_id id tracker_id": track + 1, "frame_index": frame}
    named |= {"x left x_min": left, "y top y_min": top, "w width": width, "h height": height}
    named |= {"x_max": left + width, "y_max": top + height}
    named |= {"center_x": left + width / 2, "center_y": top + height / 2}
    named |= {"bb_left": left + 1, "bb_top": top + 1}
    named |= {"bb_right": left + width + 1, "bb_bottom": top + height + 1}
    named |= {"class_id": 0, "class_name": "person", "confidence": 0.9, "zone": 3}
    return {name: value for names, value in named.items() for name in names.split()}


def table(header, rows=ROWS):
    lines = (",".join(str(cells(*row)[name]) for name in header.split(",")) for row in rows)
    return written("t.csv", "\n".join([header, *lines]))


def cvat_mot(rows):
    write_mot("export/gt/gt.txt", rows, "1,2,1.0", origin=0)
    Path("export/gt/labels.txt").write_text("car\nperson\n")
    return "export"


def with_a_bicycle(ending):
    """Class 1 is a bicycle where classes count from 0."""
    text = write_mot("t.txt", ROWS, ending.format(0)).read_text()
    return written("t.txt", f"{text}1,90,9,9,40,30,{ending.format(1)}\n")


def ai_city(rows, cameras=(3,)):
    lines = (f"{c} {t} {f} {x} {y} {w} {h} -1 -1" for c in cameras for f, t, x, y, w, h in rows)
    return written("t.txt", "\n".join(lines))


def cvat_without_ids():
    return written("t.xml", re.sub(r' id="\d+"', "", write_cvat("t.xml", ROWS).read_text()))


HEADERS = [
    "track_id,frame,x,y,w,h",
    "frame,track_id,class_id,x,y,w,h",
    "frame,id,center_x,center_y,width,height",
    "frame,id,bb_left,bb_top,bb_right,bb_bottom",
    "frame,id,top,left,width,height,zone",
    "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,frame_index",
]
FORMS = {
    **{header: lambda header=header: table(header) for header in HEADERS},
    "ground truth": lambda: write_mot("gt.txt", ROWS[::-1], "1,1,0.5"),
    "no confidences": lambda: write_mot("t.txt", ROWS, "0,-1,-1,-1"),
    "frames from 0": lambda: write_mot("t.txt", [(f - 1, *rest) for f, *rest in ROWS]),
    "classes from 0": lambda: with_a_bicycle("0.8,{},3"),
    "1, class, score": lambda: with_a_bicycle("1,{},0.7"),
    "0, class, -1": lambda: with_a_bicycle("0,{},-1"),
    "confidences of 1": lambda: with_a_bicycle("1.0,{},1"),
    "a class among ten values": lambda: with_a_bicycle("0.9,{},-1,-1"),
    "AI City": lambda: ai_city(ROWS),
    "CVAT's MOT": lambda: cvat_mot(ROWS),
    "labels of a video": lambda: write_ultralytics("labels", ROWS),
    "labels of images": lambda: write_ultralytics("labels", ROWS, "{:06}", 0.7),
    "pose labels": lambda: write_ultralytics("labels", ROWS, confidence="0.5 0.5 0.9 " * 17),
    "CVAT": lambda: write_cvat("t.XML", ROWS),
    "CVAT without ids": cvat_without_ids,
    "CVAT's COCO": lambda: write_coco("t.json", ROWS),
    "COCO by name": lambda: write_coco("t.json", ROWS, "img1\\{:06}.jpg", 1),
}


def test_a_crop_has_exactly_its_boxs_pixels(frames, expected):
    site = lp.load_domain(frames.parent / "site")
    assert (site.name, site.is_track_site, len(expected)) == ("site", True, len(ROWS))
    frame, track, left, top, width, height = ROWS[29]
    (path,) = site.root.glob(f"crops/*/{track + 1:04}/{frame + 1:06}.jpg")
    box = np.asarray(scenes.frames(1)[frame], float)[top : top + height, left : left + width]
    assert np.abs(Image.open(path) - box).mean() < 2.5  # JPEG
    assert [span for name, span in site.tracks.items() if name.endswith(f"/{track + 1}")] == [
        (7, 12)
    ]


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_crops(form, frames, expected):
    dropped = lp.import_tracks(FORMS[form](), frames, "a", "site").dropped
    assert crops("site") == expected
    assert dropped in ({}, {"of another class": 1})


@pytest.fixture(scope="module")
def containers(tmp_path_factory, frames):
    """The same frames, without loss. Some headers lack their count, and some have a wrong one."""
    folder = tmp_path_factory.mktemp("videos")
    exact = {"codec": "ffv1", "pixels": "bgr0"}
    videos = [scenes.write_video(folder / f"clip.{suffix}", **exact) for suffix in ("mkv", "avi")]
    header = bytearray(videos[1].read_bytes())
    length = header.index(b"strh") + 40
    assert int.from_bytes(header[length : length + 4], "little") == scenes.FRAMES
    header[length] = 8
    videos[1].write_bytes(header)
    fragments = {"codec": "png", "pixels": "rgb24", "movflags": "frag_keyframe"}
    return [frames, *videos, scenes.write_video(folder / "clip.mp4", **fragments)]


def far_corners(rows):
    return write_mot("t.txt", [(f, t, x, y, x + w + 1, y + h + 1) for f, t, x, y, w, h in rows])


def tracked_larger(rows):
    return write_mot("t.txt", [(f, t, *(3 * v for v in box)) for f, t, *box in rows])


WRITERS = {
    "mot": (lambda rows: write_mot("t.txt", rows), None),
    "ai city": (ai_city, None),
    "ultralytics": (lambda rows: write_ultralytics("labels", rows), None),
    "far corners": (far_corners, "--boxes ltrb"),
    "three times the size": (tracked_larger, "--tracked-size 960x480"),
    "two cameras": (lambda rows: ai_city(rows, (3, 4)), "--source-camera 4"),
    **{header: (lambda rows, header=header: table(header, rows), None) for header in HEADERS},
}


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(WRITERS)), st.integers(0, 3), st.sampled_from([1, 1, 2, 3]))
def test_any_format_convention_and_container_gives_the_same_crops_or_names_its_flag(
    containers, expected, tmp_path, monkeypatch, writer, container, stride
):
    monkeypatch.chdir(mkdtemp(dir=tmp_path))
    write, flag = WRITERS[writer]
    first = stride - 1 if writer == "ultralytics" else 0  # Each tracker's own rule.
    tracks = write([(f // stride, *rest) for f, *rest in ROWS if f % stride == first])
    needed = [each.split() for each in (flag, f"--stride {stride}" * (stride > 1)) if each]

    flags = []
    while (done := imported(tracks, containers[container], *flags)).exit_code:
        assert (done.exit_code, Path("site").exists()) == (2, False)
        (named,) = [each for each in needed if each[0] in done.stderr and each[0] not in flags]
        flags += named
    assert len(flags) == 2 * len(needed)
    assert crops("site") == [crop for crop in expected if (crop[0] - 1) % stride == first]


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([",", ", ", ";", "\t", " "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(
        [
            "",
            "Tracks of 1 May\n",
            "Frame,ID,BB_Left,BB_Top,BB_Width,BB_Height\n",
            "# frame,id,x,y,w,h\n",
        ]
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_mot_as_people_save_it(frames, expected, separator, end, title, encoding):
    text = title + write_mot("t.csv", ROWS[:28]).read_text()
    text = text.replace(",", separator).replace("\n", end)
    text = text.replace(".", ",") if separator == ";" else text
    Path("t.csv").write_bytes(text.encode(encoding))
    lp.import_tracks("t.csv", frames, "a", "site", stride=1)
    assert crops("site") == [crop for crop in expected[:48] if crop[0] <= 7]


def test_a_quiet_camera_and_a_strides_first_frame_can_be_stated(frames, expected):
    assert "--stride 1" in imported(write_mot("t.txt", ROWS[:48]), frames).stderr
    assert imported("t.txt", frames, "--stride=1").exit_code == 0
    assert crops("site") == expected[:48]
    write_mot("t.txt", [(f // 3, *rest) for f, *rest in ROWS if f % 3 == 1])
    imported("t.txt", frames, "--stride=3", "--tracked-from=2", site="middle")
    assert crops("middle") == [crop for crop in expected if crop[0] % 3 == 2]


def test_ids_that_restart_in_every_frame_are_refused_unless_the_frames_lie_far_apart(frames):
    def ids(order):
        return [(f, order(f, track % 4), *box) for f, track, *box in ROWS]

    assert imported(write_ultralytics("steady", ids(lambda f, lane: lane)), frames).exit_code == 0
    jumping = write_ultralytics("labels", ids(lambda f, lane: (lane + f // 2) % 4))
    assert "persist=True" in imported(jumping, frames, site="other").stderr
    assert imported(jumping, frames, "--low-frame-rate", site="other").exit_code == 0


def renamed(frames, name, numbers=range(scenes.FRAMES)):
    Path("frames").mkdir()
    for place in numbers:
        shutil.copy(frames / f"{place + 1:06}.png", Path("frames", name.format(place) + ".png"))
    return "frames"


def test_pictures_named_like_a_videos_labels(frames, expected):
    pictures, wanted = renamed(frames, "door_{}"), [c for c in expected if 1 < c[0] < 24]
    for first in (0, 1):
        rows = [(f - 1 + first, *rest) for f, *rest in ROWS if 0 < f < 23]
        labels = write_ultralytics(f"labels{first}", rows, "door_{}")
        assert "--first-frame 0 if" in imported(labels, pictures).stderr
        imported(labels, pictures, f"--first-frame={first}", site=f"site{first}")
        assert crops(f"site{first}") == wanted
    imported(write_ultralytics("whole", ROWS, "door_{}"), pictures)
    assert crops("site") == expected


@pytest.mark.parametrize("first", [0, 1])
def test_coco_with_only_some_of_a_videos_frames(containers, expected, first):
    content = json.loads(write_coco("t.json", ROWS[4:-4], first=first).read_text())
    written("t.json", json.dumps(content | {"images": content["images"][1:-1]}))
    assert "--first-frame" in imported("t.json", containers[1]).stderr
    imported("t.json", containers[1], f"--first-frame={first}")
    assert crops("site") == [crop for crop in expected if 1 < crop[0] < 24]
    imported(write_coco("all.json", ROWS, first=first), containers[1], site="all")
    assert crops("all") == expected


def test_cvats_later_job_and_frame_step(frames, expected):
    later = cvat_mot([(f - 6, *rest) for f, *rest in ROWS if f >= 6])
    assert "--tracked-from" in imported(later, frames).stderr
    imported(later, frames, "--tracked-from=7")
    assert crops("site") == expected[24:]

    stepped = write_cvat("t.xml", [row for row in ROWS if row[0] % 5 == 0])
    imported(stepped, renamed(frames, "frame_{:06}", range(0, 24, 5)), site="stepped")
    assert [c[1] for c in crops("stepped")] == [c[1] for c in expected if c[0] % 5 == 1]


def test_several_classes_of_people(frames, expected):
    text = write_cvat("t.xml", ROWS).read_text().replace("Person", "Staff", 5)
    written("t.xml", text.replace("Person", "Guest"))
    assert "'gues'" in imported("t.xml", frames, "--label=staff", "--label=gues").stderr
    imported("t.xml", frames, "--label=staff", "--label=guest")
    assert crops("site") == expected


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
    assert lp.load_domain("site").tracks[f"a/{done.recording}/1"] == (1, 6)


def two_videos_of_one_name():
    write_ultralytics("l", ROWS, "frames_{}")
    return write_ultralytics("l", ROWS[:8], "frames-2_{}")


SIZED = "<meta><original_size><width>640</width><height>320</height></original_size></meta>"
ENTITY = '<!DOCTYPE a [<!ENTITY e "x">]><annotations>&e;</annotations>'
KITTI = "0 0 -1.5 5.0 5.0 30.0 60.0 1.7 0.6 0.8 1.0 1.5 8.0 0.1"
REFUSED = {
    "entities": lambda: written("t.xml", ENTITY),
    "not whole XML": lambda: written("t.xml", "<annotations><track"),
    "--tracked-size 640x320": lambda: write_cvat("t.xml", ROWS, SIZED),
    "not whole COCO": lambda: written("t.json", "[]"),
    "Label Studio": lambda: written("t.json", '[{"box": [{"sequence": []}]}]'),
    "KITTI or DeepStream. These are read": lambda: written("t.txt", f"0 1 Pedestrian {KITTI}"),
    "KITTI or DeepStream": lambda: written("l/00_000_000001.txt", f"Person 3 {KITTI} 0.9"),
    "all frames' boxes in one file": lambda: written("l/image0.txt", "0 .5 .5 .1 .5 3\n" * 2),
    "give their folder": lambda: written("a_1.txt", "0 .5 .5 .1 .5 3"),
    "a folder of their own": two_videos_of_one_name,
    "no track ids": lambda: write_ultralytics("l", [(23, -0.4, 1, 1, 20, 40)]),
    "a confidence in others": lambda: written("l/a_24.txt", "0 .5 .5 .1 .5 3\n0 .2 .5 .1 .5 .4"),
    "Polygons": lambda: written("l/a_1.txt", "0 .1 .1 .2 .2 .3 .1 .2 .4 7"),
    "--first-frame 0 or": lambda: table(HEADERS[0], ROWS[8:-8]),
    "only 24 frames": lambda: write_mot("t.txt", [(24, 0, 50, 1, 20, 40)]),
    "outside the frames": lambda: write_mot(
        "t.txt", ROWS + [(0, 30 + n, 900, 9, 20, 40) for n in range(6)]
    ),
    "two boxes": lambda: write_mot("t.txt", [*ROWS, (0, 0, 50, 1, 20, 40)]),
    "--label": lambda: write_mot("t.txt", ROWS, "1,3,1"),
    "not understood: bild, nr": lambda: written("t.csv", "bild,nr,a,b,c,d\n24,1,50,5,30,60"),
    "row 2": lambda: written("t.txt", "1,1,5,5,30,60\n2,1,5,x,30,60"),
    "row 3": lambda: written("t.csv", f"{HEADERS[0]}\n1,1,5,5,30,60\n2,1,5,,30,60"),
    "track id 1e+30": lambda: written("t.txt", "24,1e30,50,5,30,60"),
    "not a number": lambda: written("t.txt", "1,1,5,nan,30,60"),
    "no tracked box": lambda: written("t.txt", "\n"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_ambiguous_or_does_not_match_is_refused(cause, frames):
    done = imported(REFUSED[cause](), frames)
    assert cause in done.stderr
    assert (done.exit_code, Path("site").exists()) == (2, False)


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


def test_deepstreams_frames_count_from_0_and_its_largest_id_is_no_track(frames, expected):
    rows = [(f, 2**63 + 2**60 + t, *box) for f, t, *box in ROWS if f > 0]
    rows.append((3, 2**64 - 1, 5, 5, 20, 40))
    lines = ["frame_num,object_id,left,top,width,height", *(",".join(map(str, r)) for r in rows)]
    assert imported(written("t.csv", "\n".join(lines)), frames).exit_code == 0
    assert sorted(crops("site")) == sorted(crop for crop in expected if crop[0] > 1)


@pytest.mark.parametrize("names", ["frame,id,x,y,w,h", "frame,track_id,left,top,width,height"])
def test_the_order_of_named_columns_moves_no_box(names, frames):
    rows = [names.split(","), *([f + 1, *rest] for f, *rest in ROWS)]
    for order in (1, -1):
        table = written("t.csv", "\n".join(",".join(map(str, row[::order])) for row in rows))
        assert imported(table, frames, site=f"site{order}").exit_code == 0
    assert crops("site1") == crops("site-1")
