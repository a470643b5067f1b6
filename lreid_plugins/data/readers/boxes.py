"""Noticing a manifest of whole photographs, whose people are given by boxes."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.labels import squash
from lreid_plugins.data.readers.listing import FORMATS
from lreid_plugins.data.readers.manifest_rows import Row

COLUMNS = (
    ("bbox",),
    ("boundingbox",),
    ("box",),
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
    ("left", "top", "width", "height"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("bboxx", "bboxy", "bboxw", "bboxh"),
)
NUMBER = re.compile(r"\d+(?:\.\d+)?")
ROWS_LOOKED_AT = 20
NEARLY_WHOLE = 0.9


def check_are_crops(path: Path, rows: Sequence[Row]) -> None:
    """Beside a crop, a box says where it came from. Then it seldom lies inside the image."""
    shares = []
    for row in rows:
        box = _box(row.others)
        if box is None:
            continue
        try:
            with Image.open(path.parent / row.path, formats=FORMATS) as image:
                width, height = (1, 1) if max(box) <= 1 else image.size
        except (OSError, Image.DecompressionBombError):  # Checking the images names it.
            continue
        if max(box[0::2]) > width or max(box[1::2]) > height:
            return
        shares.append(min(box[2] / width, box[3] / height))
    if shares and min(shares) < NEARLY_WHOLE:
        raise UserError(
            f"{path} gives a box within each image, so these are whole photographs. Crop each to "
            "its box, and list the crops. If they are crops already, rename the box's columns."
        )


def _box(cells: Mapping[str, str]) -> list[float] | None:
    named = {squash(heading): cell for heading, cell in cells.items()}
    for columns in COLUMNS:
        numbers = NUMBER.findall(" ".join(named.get(column, "") for column in columns))
        if len(numbers) == 4:
            return list(map(float, numbers))
    return None
