"""Ultralytics' label folders: a file for each frame, of `class cx cy w h [conf] [id]`."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError, read_text
from lreid_plugins.data.readers.listing import find
from lreid_plugins.data.readers.trackers.boxes import Box, Source

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 20
NOT_LABELS = ("classes", "labels")


def read(source: Source) -> NDArray[Any]:
    rows: NDArray[Any] = np.fromiter(
        ([place, *row] for file, place in _files(source).items() for row in _rows(file)),
        np.dtype((float, 8)),
    )
    sixth, tracks = rows[:, 6], rows[:, 7]
    if np.isnan(tracks).all():  # The sixth value is then the id, or else a confidence.
        fractions = sixth % 1 > 0
        if not fractions.any():
            tracks = sixth
        elif (sixth > 1).any():
            raise UserError(
                f"In {source.path}, the sixth value is an id in some rows and a confidence in "
                "others. Track again into an empty folder."
            )
    width, height = source.frames.size

    def boxes() -> Iterator[Box]:
        for row, track in zip(rows, np.nan_to_num(tracks, nan=-1), strict=True):
            place, kind, x, y, wide, tall = row[:6].tolist()
            corner = (x - wide / 2) * width, (y - tall / 2) * height
            yield Box(int(place), int(track), str(int(kind)), *corner, wide * width, tall * height)

    return source.tracked_people(boxes(), ("0",))


def _files(source: Source) -> dict[Path, int]:
    """Each with its frame's place."""
    folder, frames = find(source.path, "labels") or source.path, source.frames
    files = [
        file
        for file in sorted(folder.glob("[!.]*.[tT][xX][tT]"))
        if file.stem.lower() not in NOT_LABELS
    ]
    if not files:
        raise UserError(f"{source.path} has no label files. Track with save_txt=True.")
    if all(file.stem in frames.places for file in files):
        return {file: frames.places[file.stem] for file in files}
    videos: dict[str, dict[Path, int]] = defaultdict(dict)
    for file in files:
        numbered = re.fullmatch(r"(.*)_([1-9][0-9]{0,8})", file.stem)
        if not numbered or file.stem in frames.places:
            stray = next(each for each in files if each.stem not in frames.places)
            raise UserError(
                f"{frames.path} has no frame for {stray}. Give the frames that were tracked."
            )
        videos[numbered[1]][file] = int(numbered[2])
    if len(videos) > 1 and frames.path.stem not in videos:
        raise UserError(
            f"{folder} has the labels of {' and '.join(videos)}, and {frames.path.name} is named "
            "like none of them. Give each video's labels a folder of their own."
        )
    frames.check_whole()
    numbers = videos[frames.path.stem if len(videos) > 1 else next(iter(videos))]
    if source.stride is None and 2 * (last := max(numbers.values())) <= (frames.count or 0):
        log.warning(
            "The labels end at frame %d of %d. If you tracked with vid_stride, the crops are "
            "wrong: import again with that number as --stride.",
            last,
            frames.count,
        )
    return {file: source.place(number, 1) for file, number in numbers.items()}


def _rows(file: Path) -> Iterator[list[float]]:
    lines = read_text(file, MAX_FILE_BYTES).split("\n") if file.stat().st_size else []
    for number, line in enumerate(lines, start=1):
        try:
            values = list(map(float, line.split()))
        except ValueError:
            values = [np.nan]
        if not values:
            continue
        if not (5 <= len(values) <= 7 and all(-1 <= v <= 2 for v in values[1:5])):
            raise UserError(
                f"{file}, row {number}: not `class cx cy w h [conf] id`, in fractions of the "
                "frame. Polygons and keypoints cannot be imported: track with a detection model."
            )
        yield [*values, np.nan, np.nan][:7]
