"""MOTChallenge's results and ground truth, and CVAT's dialect of it."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import UserError, read_text
from lreid_plugins.data.readers.listing import find
from lreid_plugins.data.readers.trackers.boxes import IGNORED, MAX_BYTES, PEOPLE, Box, Source

COLUMNS = "frame, id, left, top, width, height"
CORNER_NAMES = re.compile(r"\b(x2|xmax|x_max|xbr|right|cx|xc|x_cent(er|re))\b", re.IGNORECASE)


def ground_truth_in(folder: Path) -> Path | None:
    return find(folder, "gt/gt.txt") or find(folder, "gt.txt")


def read(source: Source) -> NDArray[Any]:
    if source.path.is_dir():
        source.path = ground_truth_in(source.path) or source.path
    source.frames.check_whole()
    if info := find(source.path.parent.parent, "seqinfo.ini"):
        facts = dict(re.findall(r"(\w+)\s*=\s*(\d+)", read_text(info, 1 << 20).lower()))
        source.check_size(facts.get("imwidth"), facts.get("imheight"))
    rows: NDArray[Any] = np.fromiter(_rows(source.path), np.dtype((float, 10)))
    flags, last = rows[:, 6], rows[:, 9]
    has_classes = np.isnan(last).all() and not np.isnan(rows[:, 7]).any()
    is_truth = has_classes and np.isin(flags, (0, 1)).all()
    if is_truth or flags.any():  # Some trackers write 0 for every confidence.
        rows = source.keep(rows, flags != 0, IGNORED)
    if is_truth:
        hidden = (rows[:, 8] >= 0) & (rows[:, 8] < source.min_visibility)
        rows = source.keep(rows, ~hidden, "less visible than --min-visibility")

    # CVAT names its classes, and counts pixels from 0.
    labels = find(source.path.parent, "labels.txt") if is_truth else None
    names = dict(enumerate(read_text(labels, 1 << 20).split("\n"), start=1)) if labels else {}
    origin = 0 if labels else 1
    person = PEOPLE if labels else ("1",) if is_truth else ("0",)

    def box(row: list[float]) -> Box:
        frame, track, left, top, width, height, _, kind, *_ = row
        name = names.get(int(kind), str(int(kind))) if has_classes and kind >= 0 else ""
        place = source.place(int(frame), 1)
        return Box(place, int(track), name, left - origin, top - origin, width, height)

    return source.tracked_people((box(row.tolist()) for row in rows), person)


def _rows(path: Path) -> Iterator[list[float]]:
    """Ten numbers each, with NaN for those that are left out. A title or header may come first."""
    width = 0
    for number, raw in enumerate(io.BytesIO(read_text(path, MAX_BYTES).encode()), start=1):
        line = raw.decode().replace('"', "").strip(" ,;\t\n")
        if not line or line.startswith("#"):
            continue
        # Beside another separator, a comma is a decimal comma.
        other = re.search(r"[;\t|]", line)
        cells = re.split(r"[;\t|]", line.replace(",", ".")) if other else re.split(r"[, ] *", line)
        try:
            values = list(map(float, cells))
        except ValueError:
            values = []
        if not width and len(values) < 2 and not line[0].isdigit():
            if CORNER_NAMES.search(line):
                raise UserError(f"{path}, row {number}: the columns must be {COLUMNS}.")
            continue
        width = width or len(values)
        if len(values) < 6 or len(values) != width or values[0] % 1 or values[1] % 1:
            raise UserError(
                f"{path}, row {number}: not MOTChallenge's {COLUMNS}, ..., with as many values as "
                "the other rows. Mend it. For Ultralytics' labels, give their folder."
            )
        yield [*values, *[np.nan] * 4][:10]
