"""Ultralytics' label folders: a file for each frame, of `class cx cy w h [conf] [id]`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lreid_plugins._utils import UserError, read_text
from lreid_plugins.data.readers.listing import find
from lreid_plugins.data.readers.trackers.mot import KITTI
from lreid_plugins.data.readers.trackers.source import CENTRE, FORMATS_READ, Box, Boxes, Source

MAX_FILE_BYTES = 1 << 20
NOT_LABELS = ("classes", "labels")
BOX_VALUES = 5
KEYPOINT_VALUES = (0, 17 * 2, 17 * 3)
"""Between the box and the id: none, or a person's pose without and with confidences."""


def read(source: Source) -> Boxes:
    files = _label_files(source)
    lines = {file: list(_rows(file)) for file in files}
    keypoints = _keypoint_values(source, {len(row) for rows in lines.values() for row in rows})
    places = _places(source, files)
    rows = [(places[file], row) for file, file_rows in lines.items() for row in file_rows]
    tracks = _track_ids(source, [row[BOX_VALUES + keypoints :] for _, row in rows])
    found = (
        Box(place, track, f"{row[0]:g}", row[1:BOX_VALUES])
        for (place, row), track in zip(rows, tracks, strict=True)
    )
    boxes = source.gathered(found, CENTRE)
    boxes["corners"] *= source.size * 2
    return source.tracked_people(boxes, ("0",))


def _label_files(source: Source) -> list[Path]:
    folder = find(source.path, "labels") or source.path
    found = sorted(folder.glob("[!.]*.[tT][xX][tT]"))
    files = [file for file in found if file.stem.lower() not in NOT_LABELS]
    if not files:
        raise UserError(f"{source.path} has no label files. Track with save_txt=True.")
    if [file.stem for file in files] == ["image0"] and "image0" not in source.frames.places:
        raise UserError(
            f"{files[0]} holds all frames' boxes in one file, as Ultralytics writes those of "
            f"arrays. Let it read the video or the folder itself. {FORMATS_READ}"
        )
    return _of_this_video(source, files)


def _of_this_video(source: Source, files: list[Path]) -> list[Path]:
    """Several videos' labels may share a folder."""
    if all(file.stem in source.frames.places for file in files):
        return files
    videos = defaultdict(list)
    for file in files:
        videos[file.stem.rpartition("_")[0]].append(file)
    name, folder = source.frames.path.stem, files[0].parent
    if len(videos) == 1:
        return files
    if name in videos and not any(re.fullmatch(rf"{re.escape(name)}-\d+", v) for v in videos):
        return videos[name]
    raise UserError(
        f"{folder} has the labels of {' and '.join(list(videos)[:5])}, and their names do not "
        f"show which are of {source.frames.path.name}. Give each video's labels a folder of "
        "their own."
    )


def _places(source: Source, files: list[Path]) -> dict[Path, int]:
    """A picture's labels have its name. A video's are NAME_1.txt, NAME_2.txt and so on."""
    frames = source.frames
    numbered = [re.fullmatch(r".*_([1-9][0-9]{0,8})", file.stem) for file in files]
    if all(file.stem in frames.places for file in files):
        # Pictures named NAME_0, NAME_1, ... match a video's labels too, one frame late.
        fits_both = all(numbered) and f"{files[0].stem.rpartition('_')[0]}_0" in frames.places
        if not fits_both:
            return {file: frames.places[file.stem] for file in files}
        if source.first_frame is None:
            raise UserError(
                f"{files[0].name} may be for the picture of that name, or for a video's frame, "
                "which Ultralytics counts from 1. Pass --first-frame 1 if it tracked the video, "
                "or --first-frame 0 if it tracked these pictures."
            )
    if not all(numbered):
        stray = next(file for file in files if file.stem not in frames.places)
        raise UserError(
            f"{frames.path} has no frame for {stray}. Give the frames that were tracked."
        )
    numbers = np.array([int(match[1]) for match in numbered if match])
    places = source.places(numbers, 1, counts_taken=True, takes_last=True)
    return dict(zip(files, places.tolist(), strict=True))


def _rows(file: Path) -> Iterator[list[float]]:
    for number, line in enumerate(read_text(file, MAX_FILE_BYTES).split("\n"), start=1):
        if KITTI.fullmatch(line.strip()):
            raise UserError(f"{file} is in the format of KITTI or DeepStream. {FORMATS_READ}")
        try:
            values = list(map(float, line.split()))
        except ValueError:
            values = [np.nan]
        if not values:
            continue
        if len(values) < BOX_VALUES or not all(-1 <= v <= 2 for v in values[1:BOX_VALUES]):
            raise UserError(
                f"{file}, row {number}: not `class cx cy w h [conf] id`, in fractions of the "
                f"frame. {FORMATS_READ}"
            )
        yield values


def _keypoint_values(source: Source, lengths: set[int]) -> int:
    for count in KEYPOINT_VALUES:
        if all(0 <= length - BOX_VALUES - count <= 2 for length in lengths):
            return count
    raise UserError(
        f"{source.path} has outlines or turned boxes. Polygons cannot be imported: track with a "
        "detection or pose model."
    )


def _track_ids(source: Source, endings: list[list[float]]) -> list[float]:
    """A row ends in `conf id`, in one of them, or in neither. −1 stands for no id."""
    if any(len(ending) == 2 for ending in endings):
        return [ending[1] if len(ending) == 2 else -1 for ending in endings]
    last = np.array([ending[0] if ending else -1 for ending in endings])
    if not (last % 1).any():
        return last.tolist()
    if (last > 1).any():
        raise UserError(
            f"In {source.path}, the last value is an id in some rows and a confidence in "
            "others. Track again into an empty folder."
        )
    return [-1] * len(endings)
