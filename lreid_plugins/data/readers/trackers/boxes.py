"""What all formats are read into: boxes in pixels, with frames and pixels counted from 0."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.trackers.frames import Frames

MAX_BYTES = 256 << 20
PEOPLE = ("person", "pedestrian", "people", "human")
IGNORED, UNTRACKED, OTHER_CLASS = "marked to be ignored", "without a track id", "of another class"
BOX = np.dtype([("frame", "i8"), ("track", "i8"), ("kind", "i4"), ("corners", "f8", 4)])


class Box(NamedTuple):
    frame: int
    track: int
    """Negative if it has none."""
    kind: str
    """Its class's name or number; empty if the file has no classes."""
    left: float
    top: float
    width: float
    height: float


@dataclass
class Source:
    """The tracks of one camera, with what the user has stated of them."""

    path: Path
    frames: Frames
    label: str | None = None
    first_frame: int | None = None
    stride: int | None = None
    min_visibility: float = 0.0
    dropped: Counter[str] = field(default_factory=Counter)

    def place(self, number: int, usual_first: int) -> int:
        """Of the frame that the file gives this number."""
        first = usual_first if self.first_frame is None else self.first_frame
        if self.first_frame is None:
            self.frames.check_start()
        if number < first:
            raise UserError(
                f"{self.path} has a frame {number}, but its frames should count from {first}. If "
                f"{number} is the first of {self.frames.path}, pass --first-frame {number}."
            )
        stride = self.stride or 1  # Of each `stride` frames, a tracker takes the last.
        return (number - first + 1) * stride - 1

    def check_size(self, width: Any, height: Any) -> None:
        """Where the file says how large its frames are."""
        if width and height and (int(width), int(height)) != self.frames.size:
            raise UserError(
                f"{self.path} is for frames of {width}x{height} pixels, and {self.frames.path} has "
                f"{'x'.join(map(str, self.frames.size))}. Give the frames that were tracked."
            )

    def check_bytes(self) -> None:
        if self.path.stat().st_size > MAX_BYTES:
            raise UserError(f"{self.path} is larger than the limit of {MAX_BYTES >> 20} MiB.")

    def tracked_people(
        self, boxes: Iterable[Box], person: Collection[str] = PEOPLE
    ) -> NDArray[Any]:
        """`person` is how this format calls that class."""
        kinds: dict[str, int] = {}

        def packed(box: Box) -> tuple[Any, ...]:
            corners = box.left, box.top, box.left + box.width, box.top + box.height
            kind = kinds.setdefault(box.kind.strip().lower(), len(kinds))
            return box.frame, box.track, kind, corners

        found = np.fromiter(map(packed, boxes), BOX)
        if not np.isfinite(found["corners"]).all():
            raise UserError(f"{self.path} has a box that is not a number. Mend or remove it.")
        names = [self.label.strip().lower()] if self.label is not None else [*person, ""]
        if kinds and not kinds.keys() & set(names):
            raise UserError(
                f"{self.path} has no class {names[0]!r}, only {', '.join(map(repr, kinds))}. "
                "Say which to take with --label."
            )
        wanted = [kinds[name] for name in names if name in kinds]
        found = self.keep(found, np.isin(found["kind"], wanted), OTHER_CLASS)
        if len(found) and (found["track"] < 0).all():
            raise UserError(f"{self.path} has detections, but no track ids. Run a tracker first.")
        return self.keep(found, found["track"] >= 0, UNTRACKED)

    def keep(self, rows: NDArray[Any], chosen: NDArray[np.bool_], reason: str) -> NDArray[Any]:
        if count := int((~chosen).sum()):
            self.dropped[reason] += count
        return rows[chosen]


Reader = Callable[[Source], NDArray[Any]]
