"""From one recording's tracks and frames to its crops in a track site."""

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import PathLike, UserError, digest, expanded, unknown
from lreid_plugins._utils.escaping import csv_text
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins._utils.progress import with_progress
from lreid_plugins.data.readers.manifest_rows import clean_label
from lreid_plugins.data.readers.times import Moment, read_moment
from lreid_plugins.data.readers.trackers import find_reader
from lreid_plugins.data.readers.trackers.frames import Frames, open_frames
from lreid_plugins.data.readers.trackers.source import CONVENTIONS, Boxes, Source
from lreid_plugins.tracks.erased import ErasedFootage, shows_erased
from lreid_plugins.tracks.site import DIGITS, Recording, Site, StagedCrop

LEAST_SIDE = 8
MOST_OUTSIDE = 0.05
"""If a larger share of the boxes lies wholly outside, frames of another size were tracked."""


@dataclass(frozen=True)
class Imported:
    manifest: Path
    camera: str
    recording: str
    sheet: Path
    """A picture of a few of the tracks."""
    tracks: int
    crops: int
    dropped: dict[str, int]
    """How many boxes, for each reason."""
    replaced: int
    """Crops of an earlier import."""


def import_tracks(
    tracks: PathLike,
    frames: PathLike,
    camera: str,
    output: PathLike,
    *,
    replace: bool = False,
    start: str | datetime | None = None,
    fps: float | None = None,
    format: str | None = None,
    label: str | Sequence[str] | None = None,
    boxes: str | None = None,
    tracked_size: str | tuple[int, int] | None = None,
    first_frame: int | None = None,
    stride: int | None = None,
    tracked_from: int | None = None,
    source_camera: str | None = None,
    low_frame_rate: bool = False,
    per_track: int = 16,
    min_visibility: float = 0.0,
) -> Imported:
    """Crop one recording's tracks into a track site, beside those that it already has.

    Args:
        tracks: a table of boxes, a file of CVAT for video or COCO, or Ultralytics' label folder.
        frames: the folder of frames, or the video, that was tracked.
        camera: its name.
        output: the site's folder: a new one, or one that earlier imports wrote.
        replace: delete the earlier import of these frames, or else the camera's only recording.
        start: when the first frame was taken, in ISO 8601. It gives each crop its time.
        fps: the frames a second, for `start`. Default: the video's own timestamps.
        format: mot, aicity, ultralytics, cvat or coco. Default: by the path.
        label: the names or numbers of the classes to take. Default: people.
        boxes: what a box's four values are: ltwh, ltrb or cxcywh. Default: by the format.
        tracked_size: the width and height that the boxes are for, such as "1920x1080".
        first_frame: the number that the tracks give the first of the frames, if not the usual one.
        stride: the tracker took, and counted, only every so many frames.
        tracked_from: the first frame that the tracker took, counted from 1. Default: 1, but the
            stride's last for Ultralytics' labels.
        source_camera: in a file of several cameras, its name for this one.
        low_frame_rate: a track's boxes need not follow on from frame to frame.
        per_track: a longer track is thinned to this many evenly spaced crops.
        min_visibility: in MOTChallenge's ground truth, drop boxes that are less visible.
    """
    site = Site(expanded(output))
    camera = clean_label(str(camera))
    if not camera or csv_text(camera) != camera or not camera.isprintable():
        raise UserError(f"{camera!r} is no name for a camera. Begin it with a letter or a digit.")
    if per_track < 2 or any(value is not None and value < 1 for value in (stride, tracked_from)):
        raise UserError("--per-track must be at least 2, and --stride and --tracked-from 1.")
    if boxes is not None and boxes.lower() not in CONVENTIONS:
        raise unknown("kind of boxes", boxes, CONVENTIONS)
    site.crops()  # Refuses a folder that is no site, before any long work.
    read = find_reader(expanded(tracks), format)
    source = Source(
        expanded(tracks),
        open_frames(expanded(frames)),
        camera,
        labels=[label] if isinstance(label, str) else label or (),
        convention=boxes and boxes.lower(),
        tracked_size=_width_and_height(tracked_size),
        first_frame=first_frame,
        stride=stride,
        tracked_from=tracked_from,
        source_camera=source_camera,
        min_visibility=min_visibility,
        low_frame_rate=low_frame_rate,
    )
    clock = _clock(source.frames, start, fps)
    tracked = _within_frames(source, _each_once(source, read(source)))
    is_chosen = _thinned(source, tracked, per_track)
    footage = source.frames.digest()

    with site.changing() as stage:
        erased = site.memory().erased.get(footage[:DIGITS], ErasedFootage())
        is_erased = shows_erased(tracked, erased)
        # The erased count for the recording's name, so that the others' labels still fit it.
        content = _write_crops(source, tracked[is_chosen], ~is_erased[is_chosen], stage)
        chosen = source.keep(tracked[is_chosen], ~is_erased[is_chosen], "of erased people")
        times = clock()
        crops = [_staged(box, times) for box in chosen]
        title = expanded(frames).absolute().stem
        span = int(tracked["frame"].min()) + 1, int(tracked["frame"].max()) + 1
        recording = Recording(camera, title, footage, content, crops, span)
        name, replaced = site.add(recording, stage, replace)
    return Imported(
        manifest=site.manifest,
        camera=camera,
        recording=name,
        sheet=site.sheet(recording.folder),
        tracks=len(np.unique(chosen["track"])),
        crops=len(crops),
        dropped=dict(source.dropped),
        replaced=replaced,
    )


def _clock(frames: Frames, start: object, fps: float | None) -> Callable[[], Sequence[Moment]]:
    """What gives each frame's time once they have been decoded, or none without a `start`."""
    if fps is not None and (start is None or not 0 < fps < math.inf):
        raise UserError("--fps takes a number above 0, and needs --start: when the first frame is.")
    if start is None:
        return list
    first = read_moment(start, "--start")
    if fps:
        return lambda: [first.later(place / fps) for place in range(frames.count)]
    frames.note_times()
    return lambda: [first.later(float(seconds)) for seconds in frames.seconds()]


def _staged(box: np.void, times: Sequence[Moment]) -> StagedCrop:
    left, top, right, bottom = map(int, box["corners"])
    place = int(box["frame"])
    outline = f"{left} {top} {right - left} {bottom - top}"
    return StagedCrop(
        _name(box), int(box["track"]), place + 1, str(times[place]) if times else "", outline
    )


def _width_and_height(size: str | tuple[int, int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    text = size if isinstance(size, str) else "x".join(map(str, size))
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,5})\s*[xX×,]\s*([1-9]\d{0,5})\s*", text)):
        raise UserError(f"--tracked-size {text}: write WIDTHxHEIGHT, such as 1920x1080.")
    return int(match[1]), int(match[2])


def _each_once(source: Source, boxes: Boxes) -> Boxes:
    """By track and frame, without those that are listed twice."""
    boxes = boxes[np.lexsort((boxes["frame"], boxes["track"]))]
    again = np.zeros(len(boxes), bool)
    again[1:] = (np.diff(boxes["track"]) == 0) & (np.diff(boxes["frame"]) == 0)
    differs = (boxes["corners"] != np.roll(boxes["corners"], 1, axis=0)).any(1)
    if len(clashes := boxes[again & differs]):
        raise UserError(
            f"In {source.path}, track {clashes[0]['track']} has two boxes in frame "
            f"{clashes[0]['frame'] + 1}. Import each camera and recording on its own. If the "
            "columns are not frame, id, left, top, width, height, give the file a header."
        )
    return source.keep(boxes, ~again, "listed twice")


def _within_frames(source: Source, boxes: Boxes) -> Boxes:
    """In whole pixels of the frames, and clipped to them."""
    frames = source.frames
    last = int(boxes["frame"].max(initial=-1))
    if last >= frames.count:
        raise frames.too_few(frames.count, last)
    scaled = boxes["corners"] * np.divide(frames.size * 2, source.size * 2)
    # Fractions of a frame come with rounding errors, which must not tip half a pixel.
    corners = np.floor(scaled + 0.51)
    boxes["corners"] = corners.clip(0, frames.size * 2)
    sides = (boxes["corners"][:, 2:] - boxes["corners"][:, :2]).min(1)
    outside = (sides <= 0) & (corners[:, 2:] > corners[:, :2]).all(1)
    if outside.sum() > MOST_OUTSIDE * len(boxes) and source.tracked_size is None:
        size = "x".join(map(str, frames.size))
        raise UserError(
            f"{outside.sum():,} of {len(boxes):,} boxes lie outside the frames of {frames.path}, "
            f"which are {size}. Say which size was tracked, such as --tracked-size 1920x1080, or "
            f"--tracked-size {size} if the boxes are right."
        )
    boxes = source.keep(boxes, ~outside, "outside the frame")
    sides = sides[~outside]
    boxes = source.keep(boxes, sides >= LEAST_SIDE, f"under {LEAST_SIDE} pixels wide or tall")
    if not len(boxes):
        causes = "".join(f" {n:,} are {reason}." for reason, n in source.dropped.items())
        raise UserError(f"{source.path} has no tracked box to import.{causes} Check the file.")
    return boxes


def _thinned(source: Source, boxes: Boxes, most: int) -> NDArray[np.bool_]:
    """Which boxes stay. A track's first and last do, to show which tracks overlap in time."""
    chosen = np.zeros(len(boxes), bool)
    _, starts, counts = np.unique(boxes["track"], return_index=True, return_counts=True)
    for start, count in zip(starts, counts, strict=True):
        chosen[start + np.linspace(0, count - 1, min(count, most)).round().astype(int)] = True
    source.keep(boxes, chosen, f"thinned to {most} a track")
    return chosen


def _name(box: np.void) -> str:
    return f"{box['track']:04}/{box['frame'] + 1:06}.jpg"


def _write_crops(source: Source, boxes: Boxes, wanted: NDArray[np.bool_], folder: Path) -> str:
    """Holds one frame at a time. Returns a digest of all crops, the unwanted ones too."""
    names = set(map(_name, boxes[wanted]))
    boxes = boxes[boxes["frame"].argsort(stable=True)]
    written = ""
    places, starts = np.unique(boxes["frame"], return_index=True)
    pictures = with_progress(source.frames.at(places.tolist()), "cropping", len(places))
    for picture, members in zip(pictures, np.split(boxes, starts[1:]), strict=True):
        if picture.size != source.frames.size:
            raise UserError(
                f"In {source.frames.path}, frame {members[0]['frame'] + 1} has another size than "
                "the first. Give one camera's frames."
            )
        for box in members:
            crop = picture.crop(tuple(box["corners"].tolist()))
            crop.save(content := io.BytesIO(), "JPEG", quality=95, subsampling=0)
            if _name(box) in names:
                file = folder / _name(box)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content.getvalue())
            written = digest(written, _name(box), content_digest(content.getvalue()))
    return written
