"""From one camera's tracks and frames to its crops in a track site."""

import csv
import io
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import filelock
import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import PathLike, UserError, digest, expanded, write_bytes
from lreid_plugins._utils.escaping import csv_text, slug
from lreid_plugins._utils.files import PARTIAL_SUFFIX, writing
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins._utils.progress import with_progress
from lreid_plugins.data.readers.table import SITE_MANIFEST, clean_label, read_rows
from lreid_plugins.data.readers.trackers import find_reader
from lreid_plugins.data.readers.trackers.boxes import Source
from lreid_plugins.data.readers.trackers.frames import open_frames

log = logging.getLogger(__name__)

COLUMNS = ("path", "camera", "tracklet", "frame")
LEAST_SIDE = 8
MOST_OUTSIDE = 0.3
"""If a larger share of the boxes lies wholly outside, other frames were tracked."""


@dataclass(frozen=True)
class Imported:
    manifest: Path
    camera: str
    tracks: int
    crops: int
    dropped: dict[str, int]
    """How many boxes, for each reason."""
    replaced: int
    """Crops of an earlier import of this camera."""


def import_tracks(
    tracks: PathLike,
    frames: PathLike,
    camera: str,
    output: PathLike,
    *,
    format: str | None = None,
    label: str | None = None,
    per_track: int = 16,
    min_visibility: float = 0.0,
    first_frame: int | None = None,
    stride: int | None = None,
) -> Imported:
    """Crop one camera's tracks into a track site. An earlier import of that camera is replaced.

    Args:
        tracks: a file of MOTChallenge, CVAT for video or COCO, or Ultralytics' label folder.
        frames: the folder of frames, or the video, that was tracked.
        camera: its name.
        output: the site's folder: a new one, or one that earlier imports wrote.
        format: mot, ultralytics, cvat or coco. Default: by the path.
        label: the name or number of the class to take. Default: people.
        per_track: a longer track is thinned to this many evenly spaced crops.
        min_visibility: in MOTChallenge's ground truth, drop boxes that are less visible.
        first_frame: the number that the tracks give the first of the frames, if not the usual one.
        stride: the tracker took, and counted, only every so many frames.
    """
    site, camera = expanded(output), clean_label(str(camera))
    if not camera or csv_text(camera) != camera or not camera.isprintable():
        raise UserError(f"{camera!r} is no name for a camera. Begin it with a letter or a digit.")
    if per_track < 2 or (stride is not None and stride < 1):
        raise UserError("Keep at least 2 crops of a track, and give a stride of at least 1.")
    _earlier_rows(site)
    read = find_reader(expanded(tracks), format)
    stated = label, first_frame, stride, min_visibility
    source = Source(expanded(tracks), open_frames(expanded(frames)), *stated)
    boxes = _thinned(source, _usable(source, read(source)), per_track)

    with _locked(site), TemporaryDirectory(PARTIAL_SUFFIX, ".", site) as stage:
        prefix = f"crops/{slug(camera) or 'camera'}-{digest(camera)[:6]}-"
        # Named by its content, so the manifest changes from old crops to new ones in one move.
        folder = prefix + _write_crops(source, boxes, crops := Path(stage, "crops"))[:6]
        shutil.copytree(crops, site / folder, copy_function=shutil.move, dirs_exist_ok=True)
        earlier = _earlier_rows(site)
        own = [(f"{folder}/{_name(b)}", camera, b["track"], b["frame"] + 1) for b in boxes]
        rows = sorted([*(row for row in earlier if row[1] != camera), *own], key=lambda r: r[1])
        csv.writer(text := io.StringIO()).writerows([COLUMNS, *rows])
        write_bytes(site / SITE_MANIFEST, text.getvalue().encode())
        outdated = {row[0] for row in earlier} - {row[0] for row in rows}
        _remove(site, [path for path in outdated if path.startswith(prefix) and ".." not in path])
    replaced, count = sum(row[1] == camera for row in earlier), len(np.unique(boxes["track"]))
    return Imported(site / SITE_MANIFEST, camera, count, len(own), dict(source.dropped), replaced)


def _earlier_rows(site: Path) -> list[tuple[str, ...]]:
    """Refuses a folder whose manifest could not be written again without a loss."""
    manifest = site / SITE_MANIFEST
    if manifest.exists():
        rows = list(read_rows(manifest, only=COLUMNS))
        return [(r.path, clean_label(r.camera), r.tracklet, r.frame) for r in rows]
    others = [p for p in site.glob("[!.]*") if p.name != "crops"] if site.is_dir() else [site]
    if site.exists() and others:
        raise UserError(f"{site} exists and is no track site. Choose a new or empty folder.")
    return []


@contextmanager
def _locked(site: Path) -> Iterator[None]:
    """Cameras that are imported at once take turns. A first import that fails leaves nothing."""
    is_new = not site.exists()
    try:
        with writing(site / SITE_MANIFEST), filelock.FileLock(site / ".lock"):
            for leftover in site.glob(f".*{PARTIAL_SUFFIX}/"):
                shutil.rmtree(leftover)
            yield
    finally:
        if is_new and site.is_dir() and {path.name for path in site.iterdir()} <= {".lock"}:
            shutil.rmtree(site)


def _usable(source: Source, boxes: NDArray[Any]) -> NDArray[Any]:
    """By track and frame, in whole pixels, and clipped to the frame."""
    boxes, frames = boxes[np.lexsort((boxes["frame"], boxes["track"]))], source.frames
    if frames.count and len(boxes) and (last := int(boxes["frame"].max())) >= frames.count:
        raise frames.too_few(frames.count, last)
    again = np.zeros(len(boxes), bool)
    again[1:] = (np.diff(boxes["track"]) == 0) & (np.diff(boxes["frame"]) == 0)
    if len(clashes := boxes[again & (boxes != np.roll(boxes, 1))]):
        raise UserError(
            f"In {source.path}, track {clashes[0]['track']} has two boxes in frame "
            f"{clashes[0]['frame'] + 1}. Import each camera and recording on its own."
        )
    boxes = source.keep(boxes, ~again, "listed twice")
    # Fractions of a frame come with rounding errors, which must not tip half a pixel.
    corners = np.floor(boxes["corners"] + 0.51)
    boxes["corners"] = corners.clip(0, frames.size * 2)
    sides = (boxes["corners"][:, 2:] - boxes["corners"][:, :2]).min(1)
    outside = (sides <= 0) & (corners[:, 2:] > corners[:, :2]).all(1)
    if outside.sum() > MOST_OUTSIDE * len(boxes):
        raise UserError(
            f"{outside.sum():,} of {len(boxes):,} boxes lie outside the frames of {frames.path}, "
            f"which are {frames.size[0]}x{frames.size[1]}. Give the frames that were tracked."
        )
    boxes, sides = source.keep(boxes, ~outside, "outside the frame"), sides[~outside]
    boxes = source.keep(boxes, sides >= LEAST_SIDE, f"under {LEAST_SIDE} pixels wide or tall")
    if not len(boxes):
        causes = "".join(f" {n:,} are {reason}." for reason, n in source.dropped.items())
        raise UserError(f"{source.path} has no tracked box to import.{causes} Check the file.")
    return boxes


def _thinned(source: Source, boxes: NDArray[Any], most: int) -> NDArray[Any]:
    """A track's first and last box stay, so the site still shows which tracks overlap in time."""
    chosen = np.zeros(len(boxes), bool)
    _, starts, counts = np.unique(boxes["track"], return_index=True, return_counts=True)
    for start, count in zip(starts, counts, strict=True):
        chosen[start + np.linspace(0, count - 1, min(count, most)).round().astype(int)] = True
    return source.keep(boxes, chosen, f"thinned to {most} a track")


def _name(box: Any) -> str:
    return f"{box['track']:04}/{box['frame'] + 1:06}.jpg"


def _write_crops(source: Source, boxes: NDArray[Any], folder: Path) -> str:
    """Holds one frame at a time. Returns a digest of all crops."""
    boxes, written = boxes[boxes["frame"].argsort(stable=True)], ""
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
            (file := folder / _name(box)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.getvalue())
            written = digest(written, _name(box), content_digest(content.getvalue()))
    return written


def _remove(site: Path, paths: list[str]) -> None:
    for path in paths:
        (site / path).unlink(missing_ok=True)
    folders = {site / parent for path in paths for parent in Path(path).parents[:-2]}
    for folder in sorted(folders, reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
