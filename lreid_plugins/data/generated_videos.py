"""Two cameras' videos of generated people, with a tracker's output and the true people."""

import random
from pathlib import Path

from PIL import Image

from lreid_plugins._utils import UserError, write_bytes
from lreid_plugins.data.generated import SITES, render

CAMERAS = ("door", "hall")
LANES, STAY, FPS = 4, 8, 4
"""So many people cross the picture side by side, in so many frames."""
LANE_WIDTH, HEIGHT = 96, 160
BOX = 64, 128


def write_videos(folder: Path, people: int) -> None:
    """As CAMERA.mp4, CAMERA.txt in MOTChallenge's format, and truth.csv."""
    truth = ["person,camera,tracklet"]
    for number, camera in enumerate(CAMERAS):
        # People overtake each other between the cameras.
        lag = random.Random(number)
        order = sorted(range(people), key=lambda person: person + lag.uniform(0, 2 * LANES))
        truth += [f"{person},{camera},{track}" for track, person in enumerate(order, start=1)]
        _write_camera(folder / f"{camera}.mp4", f"c{number + 1}", order)
    write_bytes(folder / "truth.csv", "\n".join([*truth, ""]).encode())


def _write_camera(video: Path, lens: str, order: list[int]) -> None:
    try:
        import av
    except ImportError as error:
        raise UserError('Video needs the extra: pip install ".[video]" in the checkout.') from error
    site, size, boxes = SITES["demo-plaza"], (LANES * LANE_WIDTH, HEIGHT), []
    video.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(video), "w") as file:
        stream = file.add_stream("mpeg4", FPS, width=size[0], height=size[1], bit_rate=1_000_000)
        for frame in range(STAY * -(-len(order) // LANES)):
            picture, first = Image.new("RGB", size, site.background), frame // STAY * LANES
            for lane, person in enumerate(order[first : first + LANES]):
                left, top = lane * LANE_WIDTH + 4 * (frame % STAY), 16
                crop = render(site, f"{person:04}/{lens}/{frame}.png").resize(BOX)
                picture.paste(crop, (left, top))
                row = frame + 1, first + lane + 1, left + 1, top + 1, *BOX, 1, -1, -1, -1
                boxes.append(",".join(map(str, row)))
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())
    write_bytes(video.with_suffix(".txt"), "\n".join([*boxes, ""]).encode())
