"""A generated camera: people who walk across frames, and their tracks in each format."""

import csv
import json
from functools import cache
from pathlib import Path

import av
from PIL import Image

from lreid_plugins.data.generated import SITES, render

WIDTH, HEIGHT, FRAMES, AT_ONCE, STAY = 320, 160, 24, 4, 6
SIZE = 48, 96


def boxes(camera):
    """(frame, track, left, top, width, height), all from 0. Track t is person t + camera."""
    return [
        (frame, frame // STAY * AT_ONCE + lane, 80 * lane + 2 * (frame % STAY), 20 + camera, *SIZE)
        for frame in range(FRAMES)
        for lane in range(AT_ONCE)
    ]


@cache
def frames(camera):
    pictures = [Image.new("RGB", (WIDTH, HEIGHT), "grey") for _ in range(FRAMES)]
    for frame, track, left, top, *_ in boxes(camera):
        person = render(SITES["demo-plaza"], f"{track + camera:04}/c{camera}/{frame}.png")
        pictures[frame].paste(person.resize(SIZE), (left, top))
    return pictures


def write_frames(folder, camera=1):
    Path(folder).mkdir(parents=True)
    for number, picture in enumerate(frames(camera), start=1):
        picture.save(Path(folder, f"{number:06}.png"))
    return Path(folder)


def write_video(path, camera=1, codec="mpeg4", pixels="yuv420p", **options):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, rate=10, width=WIDTH, height=HEIGHT, pix_fmt=pixels)
        stream.codec_context.bit_rate, stream.codec_context.gop_size = 2_000_000, 8
        for picture in frames(camera):
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())
    return Path(path)


def write_mot(path, rows, ending="0.9,-1,-1,-1", origin=1):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lines = [
        f"{f + 1},{t + 1},{x + origin},{y + origin},{w},{h},{ending}\n" for f, t, x, y, w, h in rows
    ]
    Path(path).write_text("".join(lines))
    return Path(path)


def write_ultralytics(folder, rows, name="clip_{}", confidence=""):
    Path(folder).mkdir(exist_ok=True)
    for f, t, x, y, w, h in rows:
        shares = (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT
        with Path(folder, name.format(f + 1) + ".txt").open("a") as file:
            print(0, *(f"{share:g}" for share in shares), confidence, t + 1, file=file)
    return Path(folder)


def write_cvat(path, rows, more=""):
    tracks = "".join(
        f'<track id="{track}" label="Person">'
        + "".join(
            f'<box frame="{f}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}" outside="0"/>'
            for f, t, x, y, w, h in rows
            if t == track
        )
        + "</track>"
        for track in sorted({row[1] for row in rows})
    )
    Path(path).write_text(f"<annotations>{more}{tracks}</annotations>")
    return Path(path)


def write_coco(path, rows, name="frame_{:06}.PNG", first=0):
    content = {
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "person"}],
        "images": [{"id": 900 - f, "file_name": name.format(f + first)} for f in range(FRAMES)],
        "annotations": [
            {"image_id": 900 - f, "category_id": 2, "bbox": box, "attributes": {"track_id": t}}
            for f, t, *box in rows
        ],
    }
    Path(path).write_text(json.dumps(content))
    return Path(path)


def write_cameras(folder):
    """What docs/tracks.md starts from."""
    for number, name in enumerate(("door", "hall"), start=1):
        write_video(Path(folder, f"{name}.mp4"), number)
        write_mot(Path(folder, f"{name}.txt"), boxes(number))


def crops(site):
    with Path(site, "manifest.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [(int(row["frame"]), Path(site, row["path"]).read_bytes()) for row in rows]
