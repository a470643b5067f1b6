"""A camera's frames, from a folder or a video, one at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lreid_plugins._utils import UserError
from lreid_plugins._utils.hashing import content_digest, digest
from lreid_plugins.data.loading.images import open_image
from lreid_plugins.data.readers.listing import find, image_names
from lreid_plugins.data.record import natural_key

LEAST_TIMESTAMP = 10**8
"""Numbers from here on are times, which may have gaps."""
CVAT_NAME = re.compile(r"frame_\d{6}")
SAMPLE_BYTES = 1 << 20
NO_TIMESTAMPS = 0x80
"""FFmpeg's flag of a format for which it invents them."""
REORDERED_SECONDS = 1
"""Some containers give frames the stamps of their neighbours."""
LONGEST_PAUSE_AT_AN_END = 60


class Frames:
    path: Path
    size: tuple[int, int]
    """Width and height."""
    count: int
    places: dict[str, int]
    """By the name of each frame's file, without its suffix."""

    def check_start(self) -> None:
        """Before frames are matched by their place: whether the first is the recording's first."""

    def check_whole(self) -> None:
        """Before frames are matched by their place: whether none is missing."""

    def exported_by_cvat(self, start: int) -> dict[int, int]:
        """The places by the frames' numbers, if CVAT wrote a part of a video from `start` on."""
        return {}

    def note_times(self) -> None:
        """Have `at` keep each frame's time, for `seconds`."""
        raise UserError(f"{self.path} does not say when its frames were taken. Add --fps.")

    def seconds(self) -> Sequence[float]:
        """Of each frame, from the first."""
        raise NotImplementedError

    def digest(self) -> str:
        """Tells one recording from another, from a small part of it."""
        raise NotImplementedError

    def at(self, places: Sequence[int]) -> Iterator[Image.Image]:
        """`places` rise."""
        raise NotImplementedError

    def too_few(self, count: int, place: int) -> UserError:
        return UserError(
            f"The tracks reach frame {place + 1:,}, and {self.path} has only {count:,} frames. "
            "Give all the frames that were tracked, or check --first-frame, --stride and "
            "--tracked-from."
        )


class FrameFolder(Frames):
    def __init__(self, path: Path) -> None:
        self.path = path if image_names(path) else find(path, "img1") or path
        self.names = sorted(image_names(self.path), key=natural_key)
        if not self.names:
            raise UserError(f"{path} holds no frames as JPEG, PNG or other readable images.")
        self.places = {Path(name).stem: place for place, name in enumerate(self.names)}
        self.count, self.size = len(self.names), open_image(self.path / self.names[0]).size
        numbers = (re.findall(r"[0-9]{1,18}", Path(name).stem) for name in self.names)
        self._numbers = [int(found[-1]) if found else None for found in numbers]
        self._counted = self._numbers[0] is None or self._numbers[0] < LEAST_TIMESTAMP

    def check_start(self) -> None:
        first = self._numbers[0] if self._counted else None
        if first is not None and first > 1:
            raise UserError(
                f"{self.path} begins at {self.names[0]}, so earlier frames may be missing. Say "
                f"which number the tracks give it, such as --first-frame {first}."
            )

    def check_whole(self) -> None:
        if not (self._counted and any(self._numbers)):
            return
        for place, number in enumerate(self._numbers[1:]):
            if number is None or number - 1 != self._numbers[place]:
                raise UserError(
                    f"In {self.path}, {self.names[place + 1]} follows {self.names[place]}: a frame "
                    "is missing, or a picture is no frame. Give just the frames that were tracked, "
                    "numbered without gaps."
                )

    def exported_by_cvat(self, start: int) -> dict[int, int]:
        if not all(CVAT_NAME.fullmatch(stem) for stem in self.places):
            return {}
        numbers = [number or 0 for number in self._numbers]
        steps = {later - earlier for earlier, later in pairwise(numbers)}
        if len(steps) > 1 or numbers[0] != start:
            return {}
        return {number: place for place, number in enumerate(numbers)}

    def digest(self) -> str:
        some = self.names[0], self.names[self.count // 2], self.names[-1]
        return digest(self.count, [content_digest((self.path / n).read_bytes()) for n in some])

    def at(self, places: Sequence[int]) -> Iterator[Image.Image]:
        return (open_image(self.path / self.names[place]) for place in places)


class Video(Frames):
    def __init__(self, path: Path) -> None:
        self.path, self.places = path, {}
        with self._container() as container:
            # The header's count is missing in some containers, and too low in others.
            packets = container.demux(video=0)
            self.count = sum(packet.size > 0 and not packet.is_discard for packet in packets)
            kind = container.format
            self._has_times = not (kind.flags & NO_TIMESTAMPS or kind.name.endswith("pipe"))
        self._times: list[float | None] | None = None
        (first,) = self.at([0])
        self.size = first.size

    def note_times(self) -> None:
        if not self._has_times:
            super().note_times()
        self._times = []

    def seconds(self) -> Sequence[float]:
        """By decoded frame. A clip that begins between keyframes has packets that give none."""
        times = np.array(self._times, float)
        steps = np.diff(times)
        # At either end, a stray stamp cannot be told from a pause by going back afterwards.
        is_stray = (np.r_[steps[:1], steps[-1:]] > LONGEST_PAUSE_AT_AN_END).any()
        is_stray &= len(steps) > 2 and np.median(steps) < LONGEST_PAUSE_AT_AN_END / 10
        repeats = len(set(times)) < 0.9 * len(times)
        if np.isnan(times).any() or (steps < -REORDERED_SECONDS).any() or is_stray or repeats:
            raise UserError(
                f"The timestamps of {self.path} are missing, start again or jump about, as in "
                "clips that were joined. Add --fps if its frames follow evenly, or import each "
                "clip with its own --start."
            )
        return list(np.sort(times) - times.min())

    def digest(self) -> str:
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            file.seek(max(0, (size - SAMPLE_BYTES) // 2))
            return digest(size, content_digest(file.read(SAMPLE_BYTES)))

    def at(self, places: Sequence[int]) -> Iterator[Image.Image]:
        wanted, decoded = set(places), 0
        with self._container() as container:
            for decoded, frame in enumerate(container.decode(video=0), start=1):
                if self._times is not None:
                    self._times.append(frame.time)
                if decoded - 1 in wanted:  # Upright, as players and OpenCV show it.
                    yield frame.to_image().rotate(frame.rotation, expand=True)
                if decoded > places[-1] and self._times is None:  # A later stamp may show a fault.
                    return
        if decoded <= places[-1]:
            raise self.too_few(decoded, places[-1])

    @contextmanager
    def _container(self) -> Iterator[Any]:
        try:
            import av
        except ImportError as error:
            raise UserError(
                'Video needs the extra: pip install ".[video]" in the checkout. Or give a folder '
                "of frames."
            ) from error
        try:  # A playlist could otherwise make FFmpeg fetch from the network.
            path, options = str(self.path.absolute()), {"protocol_whitelist": "file"}
            with av.open(path, options=options) as file:
                yield file
        except (av.FFmpegError, IndexError) as error:
            raise UserError(
                f"{self.path} is not a whole video in a known format. Give another, or a folder "
                "of frames."
            ) from error


def open_frames(path: Path) -> Frames:
    if path.is_dir():
        return FrameFolder(path)
    if not path.is_file():
        raise UserError(f"There is no folder of frames or video {path}. Check the path.")
    return Video(path)
