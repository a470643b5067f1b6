"""Tables of numbers: MOTChallenge's results and ground truth, CVAT's dialect of it, and AI City."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError, read_text
from lreid_plugins.data.readers.listing import find, image_names
from lreid_plugins.data.readers.table import Table
from lreid_plugins.data.readers.trackers import named
from lreid_plugins.data.readers.trackers.classes import cvat_labels, is_ground_truth, people_of
from lreid_plugins.data.readers.trackers.source import FORMATS_READ, Box, Boxes, Source

COLUMNS = "frame, id, left, top, width, height"
WIDEST = 10
KITTI = re.compile(r"(\d+\s+)?(-?\d+\s+)?[A-Za-z_]+(\s+-?[\d.]+(e-?\d+)?){14,16}")
"""A row of KITTI's tracks, or of what DeepStream writes in their manner."""
Rows = NDArray[np.float64]


def ground_truth_in(folder: Path) -> Path | None:
    return find(folder, "gt/gt.txt") or find(folder, "gt.txt")


def read(source: Source) -> Boxes:
    if source.path.is_dir():
        source.path = ground_truth_in(source.path) or source.path
    if info := find(source.path.parent.parent, "seqinfo.ini"):
        facts = dict(re.findall(r"(\w+)\s*=\s*(\d+)", read_text(info, 1 << 20).lower()))
        source.check_size(facts.get("imwidth"), facts.get("imheight"))
    table = _table(source)
    if table.header and not _only_hints_at_mot(table):
        return named.read(source, table)
    rows = _numbers(table)
    if _is_ai_city(rows):
        return _ai_city(source, rows)
    if len(rows) and ((rows[:, 2:4] >= 0) & (rows[:, 2:4] <= 1)).all() and rows[:, 4].max() <= 1:
        raise UserError(
            f"{source.path} has fractions where MOTChallenge has pixels. For Ultralytics' labels, "
            "give their folder. Any other table needs a header."
        )
    return _mot(source, rows)


def _only_hints_at_mot(table: Table) -> bool:
    """Whether its header is a comment that names the first six of MOTChallenge's ten columns."""
    assert table.header is not None
    number, delimiter, cells = table.header
    is_comment = table.top[number - 1].startswith("#")
    rows = [line for line in table.top[number:] if line.strip()]
    has_ten_values = bool(rows) and len(rows[0].split(delimiter)) == WIDEST
    in_order = dict(
        zip(("frame", "track", "left", "top", "width", "height"), range(6), strict=True)
    )
    return is_comment and has_ten_values and table.columns(cells) == in_order


def read_ai_city(source: Source) -> Boxes:
    table = _table(source)
    return named.read(source, table) if table.header else _ai_city(source, _numbers(table))


def _mot(source: Source, rows: Rows) -> Boxes:
    flags, classes, ninth, tenth = rows[:, 6:].T
    # With ten values, the last three are a position in the world, unless two of them are unused.
    has_classes = np.isnan(tenth).all() or ((ninth == -1) & (tenth == -1)).all()
    kinds = np.array([f"{kind:g}" if has_classes and kind >= 0 else "" for kind in classes], object)
    visibility = np.where(np.isnan(tenth), ninth, np.nan)
    from_cvat = is_ground_truth(kinds, flags, visibility) and bool(cvat_labels(source))

    found = (Box(row[0], row[1], kind, row[2:6]) for row, kind in zip(rows, kinds, strict=True))
    boxes = source.gathered(found, None, origin=0 if from_cvat else 1)
    if from_cvat:
        _check_job_start(source, boxes)
    boxes["frame"] = source.places(boxes["frame"], 1, counts_taken=True)
    return people_of(source, boxes, flags, visibility)


def _check_job_start(source: Source, boxes: Boxes) -> None:
    """CVAT counts each job's frames from 1, wherever in the video that job begins."""
    own_frames = find(source.path.parent.parent, "img1")
    lengths = [boxes["frame"].max(), *([len(image_names(own_frames))] if own_frames else [])]
    is_stated = source.tracked_from is not None or source.first_frame is not None
    if not is_stated and source.frames.count not in lengths:
        raise UserError(
            f"CVAT numbers the frames of each job from 1, and {source.path} does not say where in "
            f"{source.frames.path} its job begins. Pass --tracked-from 1 for a whole task or its "
            "first job, or else the job's start frame plus 1."
        )


def _is_ai_city(rows: Rows) -> bool:
    """Read as MOTChallenge's, its `camera id frame` would give a track many boxes in one frame."""

    def distinct(columns: int) -> int:
        return len(np.unique(rows[:, :columns], axis=0))

    has_nine_values = not np.isnan(rows[:, 8]).any() and np.isnan(rows[:, 9]).all()
    if not (len(rows) and has_nine_values) or (rows[:, 2] % 1).any() or (rows[:, 6] <= 1).any():
        return False
    return 2 * distinct(2) <= distinct(3)


def _ai_city(source: Source, rows: Rows) -> Boxes:
    wanted = source.of_camera([f"{camera:g}" for camera in rows[:, 0]])
    first = 0 if len(rows) and rows[:, 2].min() == 0 else 1  # Its editions differ.
    rows = source.keep(rows, wanted, "of other cameras")
    boxes = source.gathered((Box(row[2], row[1], "", row[3:7]) for row in rows), None)
    boxes["frame"] = source.places(boxes["frame"], first, counts_taken=True)
    return source.tracked_people(boxes)


def _table(source: Source) -> Table:
    source.check_bytes()
    return Table(source.path, named.TRACKS)


def _numbers(table: Table) -> Rows:
    """Ten in each row, with NaN for those that are left out."""
    return np.fromiter(_rows(table), np.dtype((float, WIDEST)))


def _rows(table: Table) -> Iterator[list[float]]:
    path, width, above = table.path, 0, [""]
    for number, raw in enumerate(table.lines(), start=1):
        line = raw.replace('"', "").strip(" ,;\t\n")
        if not line:
            continue
        # Beside another separator, a comma is a decimal comma.
        if re.search(r"[;\t|]", line):
            cells = re.split(r"[;\t|]", line.replace(",", "."))
        else:
            cells = re.split(r"[, ] *", line)
        try:
            values = list(map(float, cells))
        except ValueError:
            values = []
        if not values and KITTI.fullmatch(line):
            raise UserError(f"{path} is in the format of KITTI or DeepStream. {FORMATS_READ}")
        if line.startswith("#") or not (width or len(values) > 1 or line[0].isdigit()):
            above = [cell for cell in cells if cell != "#"]
            continue
        if not width:
            width = len(values)
            if not table.header:  # Else it only hints at these columns.
                _check_is_no_header(path, above, width)
        if len(values) < 6 or len(values) != width:
            raise UserError(
                f"{path}, row {number}: not MOTChallenge's {COLUMNS}, ..., with as many values as "
                f"the other rows. Mend it. {FORMATS_READ}"
            )
        yield [*values, *[np.nan] * 4][:WIDEST]


def _check_is_no_header(path: Path, above: list[str], width: int) -> None:
    """The line above the numbers may be a title. If it names columns, their order is unknown."""
    if len(above) == width or len(named.TRACKS.roles(above)) > 2:
        raise UserError(
            f"The columns of {path} are not understood: {', '.join(above)}. Name them frame, "
            "track_id, and left, top, width, height or left, top, right, bottom or center_x, "
            "center_y, width, height."
        )
