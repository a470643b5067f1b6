"""Times as users write them, and the time of each crop."""

import csv
import time
from fractions import Fraction
from pathlib import Path

import av
import pytest

import lreid_plugins as lp
from lreid_plugins.data.readers.times import read_limit, read_moment
from tests import scenes


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "text",
    [
        "2026-05-04t07:00:00z",
        "2026/5/4 9:00+02:00",
        " 2026-05-04  09:00:00,0+0200",
        "20260504T070000Z",
        "2026-05-04 09:00",
        "1777878000",
        "1777878000000",
    ],
)
def test_a_time_may_be_spelled_in_several_ways(text):
    moment = read_moment(text, "")
    assert (moment.seconds, moment.day) == (1_777_878_000, "2026-05-04")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-10-25 02:30", "offset"),
        ("2026-03-29 02:30", "offset"),
        *(
            (t, "no clear")
            for t in ("2026-05-04 09.15", "2026-05-04_09-15", "20260504", "4/5/2026")
        ),
    ],
)
def test_an_unclear_time_is_refused(text, cause):
    with pytest.raises(lp.UserError, match=cause):
        read_moment(text, "")


def test_an_age_is_counted_back_from_now():
    assert time.time() - read_limit("30d", "").seconds == pytest.approx(30 * 86400, abs=60)


def write_stamped(path, tenths, skipped=0, codec="mpeg4"):
    """Each frame has its stamp. The first packets may be left out, as when a clip is cut."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate=10, width=scenes.WIDTH, height=scenes.HEIGHT)
        stream.options = {"x264-params": "scenecut=0"} if codec == "libx264" else {}
        encoder = stream.codec_context
        encoder.bit_rate, encoder.gop_size, encoder.max_b_frames = 2_000_000, 8, 0
        packets = []
        for picture, stamp in zip(scenes.frames(1), tenths, strict=True):
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base, frame.pict_type = stamp, Fraction(1, 10), 0
            packets += stream.encode(frame)
        file.mux([*packets, *stream.encode()][skipped:])
    return Path(path)


def seconds_by_frame(video, frames=scenes.FRAMES, **options):
    tracks = scenes.write_mot("t.txt", [row for row in scenes.boxes(1) if row[0] < frames])
    lp.import_tracks(tracks, video, "a", "site", start=0, stride=1, **options)
    with Path("site/manifest.csv").open() as file:
        return {int(row["frame"]): float(row["time"]) for row in csv.DictReader(file)}


def test_a_clip_that_starts_between_keyframes_has_its_pause_in_the_right_place():
    stamps = [frame + 6000 * (frame >= 12) for frame in range(scenes.FRAMES)]
    video = write_stamped("cut.ts", stamps, skipped=3, codec="libx264")
    with av.open(str(video)) as file:
        shown = [frame.time for frame in file.decode(video=0)]
    assert len(shown) < scenes.FRAMES - 3
    found = seconds_by_frame(video, len(shown))
    assert found == pytest.approx({n: shown[n - 1] - shown[0] for n in found}, abs=1e-3)
    assert max(found.values()) > 600


def restarting():
    part = write_stamped("part.ts", range(scenes.FRAMES), codec="mpeg2video").read_bytes()
    Path("joined.ts").write_bytes(2 * part)
    return "joined.ts"


def raw_mjpeg():
    return scenes.write_video("raw.mjpeg", codec="mjpeg", pixels="yuvj420p")


def a_stray_stamp():
    video = write_stamped("stray.ts", range(scenes.FRAMES), codec="mpeg2video")
    content = bytearray(video.read_bytes())
    headers = [n for n in range(len(content)) if content.startswith(b"\0\0\1\xe0", n)]
    content[headers[10] + 9] |= 0b110  # The highest bits of that frame's stamp.
    video.write_bytes(content)
    return video


@pytest.mark.parametrize("make", [restarting, raw_mjpeg, a_stray_stamp])
def test_stamps_that_cannot_be_trusted_ask_for_the_frame_rate(make):
    video = make()
    with pytest.raises(lp.UserError, match="--fps"):
        seconds_by_frame(video)
    assert seconds_by_frame(video, fps=10)[24] == 2.3


def test_a_title_in_latin_1_is_no_obstacle():
    with av.open(str(scenes.write_video("plain.avi"))) as source, av.open("v.avi", "w") as file:
        file.metadata["title"] = "Entree"
        stream = file.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            file.mux(packet)
    Path("v.avi").write_bytes(Path("v.avi").read_bytes().replace(b"Entree", b"Entr\xe9e"))
    assert seconds_by_frame("v.avi")[24] == 2.3
