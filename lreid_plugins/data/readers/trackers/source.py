"""One camera's tracks, with what the user has stated of them.

Every format is read into an array of BOX, with frames and pixels counted from 0. What a file does
not say, and its values do not settle, is refused with the flag that states it.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.trackers.frames import Frames

MAX_BYTES = 256 << 20
PEOPLE = ("person", "pedestrian", "ped", "people", "human")
IGNORED, UNTRACKED, OTHER_CLASS = "marked to be ignored", "without a track id", "of another class"
SIZE, CORNERS, CENTRE = CONVENTIONS = ("ltwh", "ltrb", "cxcywh")
FORMATS_READ = (
    "These are read: MOTChallenge, AI City, a table with a header (frame, track_id, left, top, "
    "width, height), Ultralytics' labels, CVAT for video and COCO."
)
LARGEST_NUMBER = 2**53
"""Beyond it, a float no longer tells neighbouring ids apart."""
UNTRACKED_ID = 2**64 - 1
STRIDE_TOLERANCE = 0.02

BOX = np.dtype([("frame", "i8"), ("track", "i8"), ("kind", "O"), ("corners", "f8", 4)])
Boxes = NDArray[Any]


class Box(NamedTuple):
    """As a file has it."""

    frame: Any
    track: Any
    """Negative if it has none."""
    kind: str
    """Its class's name or number; empty if the file has no classes."""
    values: Sequence[float]


@dataclass
class Source:
    """The fields are the arguments of `import_tracks`."""

    path: Path
    frames: Frames
    camera: str
    labels: Sequence[str] = ()
    convention: str | None = None
    tracked_size: tuple[int, int] | None = None
    first_frame: int | None = None
    stride: int | None = None
    tracked_from: int | None = None
    source_camera: str | None = None
    min_visibility: float = 0.0
    low_frame_rate: bool = False
    dropped: Counter[str] = field(default_factory=Counter)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the frames that the boxes are for."""
        return self.tracked_size or self.frames.size

    def gathered(self, found: Iterable[Box], convention: str | None, origin: int = 0) -> Boxes:
        """The boxes by their corners. `origin` is the number of the first pixel.

        Without a `convention`, the format asks for widths and heights, but is often written with
        far corners.
        """

        def packed(box: Box) -> tuple[Any, ...]:
            frame, track = self.whole(box.frame, "frame"), self._track_id(box.track)
            return frame, track, sys.intern(box.kind.strip().lower()), box.values

        boxes = np.fromiter(map(packed, found), BOX)
        if not np.isfinite(boxes["corners"]).all():
            raise UserError(f"{self.path} has a box that is not a number. Mend or remove it.")
        near, far = boxes["corners"][:, :2], boxes["corners"][:, 2:]
        convention = self.convention or convention
        if convention is None and len(boxes) and (far > near).all():
            raise UserError(
                f"In {self.path}, every width exceeds its left and every height its top, so they "
                f"may be far corners. Pass --boxes {CORNERS} if they are, or --boxes {SIZE}."
            )
        if convention == CENTRE:
            near -= far / 2
        if convention != CORNERS:
            far += near
        boxes["corners"] -= origin
        return boxes

    def _track_id(self, value: Any) -> int:
        """DeepStream's have 64 bits, of which random ones may come first."""
        if isinstance(value, str) and value.isdecimal() and len(value) <= len(str(UNTRACKED_ID)):
            return -1 if int(value) == UNTRACKED_ID else int(value) % 2**63
        return self.whole(value, "track id")

    def whole(self, value: Any, what: str) -> int:
        try:
            number = float(value)
        except (ValueError, OverflowError):
            number = np.nan
        if not (abs(number) < LARGEST_NUMBER and number.is_integer()):
            raise UserError(
                f"{self.path} has the {what} {value}, which is no whole number of up to 15 digits. "
                "Mend it."
            )
        return int(number)

    def places(
        self,
        numbers: NDArray[np.int64],
        usual_first: int | None,
        *,
        counts_taken: bool = False,
        takes_last: bool = False,
    ) -> NDArray[np.int64]:
        """Where the frames that a file gives these numbers are among the frames.

        Args:
            numbers: of every box.
            usual_first: the number that this format gives the first frame, if it has a rule.
            counts_taken: it counts the frames that were tracked, and so hides a stride.
            takes_last: of each stride's frames its tracker takes the last, and not the first.
        """
        self.frames.check_whole()
        if not len(numbers):
            return numbers
        first = self._first_number(numbers, usual_first)
        stride = self.stride or 1
        start = self.tracked_from or (stride if takes_last else 1)
        places = (numbers - first) * stride + start - 1
        if counts_taken and self.stride is None and self.tracked_from is None:
            self._check_no_stride(int(places.max()) + 1)
        return places

    def _first_number(self, numbers: NDArray[np.int64], usual: int | None) -> int:
        first, least = self.first_frame, int(numbers.min())
        if first is None:
            self.frames.check_start()
            if least == 0:
                first = 0
            elif usual is None and numbers.max() == self.frames.count:
                first = 1
            else:
                first = usual
        if first is None:
            raise UserError(
                f"{self.path} does not show whether its frames count from 0 or from 1. Pass "
                "--first-frame 0 or --first-frame 1."
            )
        if least < first:
            raise UserError(
                f"{self.path} has a frame {least}, but its frames should count from {first}. If "
                f"{least} is the first of {self.frames.path}, pass --first-frame {least}."
            )
        return first

    def _check_no_stride(self, last: int) -> None:
        """With a stride of n, the tracks seem to end an nth of the way through."""
        count = self.frames.count
        stride = round(count / last)
        if stride < 2:
            return
        share = count / stride
        if abs(last - share) < 1 or abs(last - share) <= STRIDE_TOLERANCE * share:
            raise UserError(
                f"The tracks of {self.path} end at frame {last:,} of {count:,}. If the tracker "
                f"took one frame in {stride}, pass --stride {stride}. If the camera was quiet "
                "after that, pass --stride 1."
            )

    def check_size(self, width: Any, height: Any) -> None:
        """Where the file says how large its frames are."""
        if width and height and (int(width), int(height)) != self.size:
            raise UserError(
                f"{self.path} is for frames of {width}x{height} pixels, and not "
                f"{self.size[0]}x{self.size[1]}. Give the frames that were tracked or, if these "
                f"are the same at another size, pass --tracked-size {width}x{height}."
            )

    def check_bytes(self) -> None:
        if self.path.stat().st_size > MAX_BYTES:
            raise UserError(f"{self.path} is larger than the limit of {MAX_BYTES >> 20} MiB.")

    def of_camera(self, cameras: Sequence[str]) -> NDArray[np.bool_]:
        """Which rows of a file with a camera in each row are wanted."""
        known = sorted(set(cameras))
        wanted = self.source_camera or self.camera
        matches = [name for name in known if name == wanted]
        matches = matches or [name for name in known if _as_number(name) == _as_number(wanted)]
        if len(known) < 2 and self.source_camera is None:
            matches = known
        elif len(matches) != 1:
            raise UserError(
                f"{self.path} holds the cameras {', '.join(known[:20])}. Say which of them took "
                "these frames, with --source-camera."
            )
        return np.isin(np.array(cameras, object), matches)

    def tracked_people(self, boxes: Boxes, person: Collection[str] = PEOPLE) -> Boxes:
        """`person` is how this format calls that class."""
        if not self.low_frame_rate and _ids_restart(boxes):
            raise UserError(
                f"In {self.path}, the ids start at 1 in every frame, and most tracks jump about, "
                "so each would mix many people. Track again: in Ultralytics, with persist=True. If "
                "the ids are right and the frames lie far apart, pass --low-frame-rate."
            )
        kinds = set(boxes["kind"])
        wanted = [label.strip().lower() for label in self.labels]
        absent = [name for name in wanted if name not in kinds]
        if not wanted:
            wanted = [*person, ""]
            absent = [] if kinds & set(wanted) else wanted
        if kinds and absent:
            raise UserError(
                f"{self.path} has no class {absent[0]!r}, only "
                f"{', '.join(map(repr, sorted(kinds)))}. Say which to take with --label."
            )
        boxes = self.keep(boxes, np.isin(boxes["kind"], wanted), OTHER_CLASS)
        if len(boxes) and (boxes["track"] < 0).all():
            raise UserError(f"{self.path} has detections, but no track ids. Run a tracker first.")
        return self.keep(boxes, boxes["track"] >= 0, UNTRACKED)

    def keep(self, rows: NDArray[Any], chosen: NDArray[np.bool_], reason: str) -> NDArray[Any]:
        if count := int((~chosen).sum()):
            self.dropped[reason] += count
        return rows[chosen]


Reader = Callable[[Source], Boxes]


def _as_number(name: str) -> str:
    """AI City's folder c003 is its files' camera 3."""
    match = re.fullmatch(r"(?:c|cam|camera)?[ _-]?0*(\d+)", name, re.IGNORECASE)
    return match[1] if match else name


def _ids_restart(boxes: Boxes) -> bool:
    """Whether each frame's ids are 1 to n, and most tracks' boxes do not follow on."""
    boxes = boxes[boxes["track"] >= 0]
    by_frame = boxes[np.lexsort((boxes["track"], boxes["frame"]))]
    place_in_frame = np.arange(len(boxes)) - np.searchsorted(by_frame["frame"], by_frame["frame"])
    if not len(boxes) or (by_frame["track"] != place_in_frame + 1).any():
        return False
    by_track = boxes[np.lexsort((boxes["frame"], boxes["track"]))]
    before, after = by_track["corners"][:-1], by_track["corners"][1:]
    touch = (np.minimum(before, after)[:, 2:] > np.maximum(before, after)[:, :2]).all(1)
    is_step = np.diff(by_track["track"]) == 0
    tracks = by_track["track"][1:][is_step]
    steps, jumps = np.bincount(tracks), np.bincount(tracks, ~touch[is_step])
    jumping = jumps > 0.1 * steps
    return bool(jumping.sum() > (steps > 0).sum() / 2)
