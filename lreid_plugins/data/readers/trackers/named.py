"""A table of boxes whose header says what each column is."""

from collections.abc import Iterator

import numpy as np

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.labels import squash
from lreid_plugins.data.readers.table import Kind, Schema, Table
from lreid_plugins.data.readers.trackers.classes import people_of
from lreid_plugins.data.readers.trackers.source import CENTRE, CORNERS, SIZE, Box, Boxes, Source


def _of_a_box(names: str) -> str:
    prefixes = ("", "bb", "bbox", "box")
    return " ".join(prefix + name for prefix in prefixes for name in names.split())


SIDES = {
    CORNERS: ("left", "top", "right", "bottom"),
    CENTRE: ("centre_x", "centre_y", "width", "height"),
    SIZE: ("left", "top", "width", "height"),
}
FURTHER = {"class", "confidence", "visibility", "camera"}
TRACKS = Schema(
    {
        "frame": (
            "frame frameid frameindex frameidx framenumber framenum frameno framenr",
            "fn framecount",
        ),
        "track": (
            "track trackid trackerid trackingid tracklet trackletid",
            "objectid objid instanceid personid targetid tid",
            "id identity",
        ),
        "left": (_of_a_box("left xmin minx x1 xtl tlx topleftx"), _of_a_box("x")),
        "top": (_of_a_box("top ymin miny y1 ytl tly toplefty"), _of_a_box("y")),
        "right": (_of_a_box("right xmax maxx x2 xbr brx bottomrightx"),),
        "bottom": (_of_a_box("bottom ymax maxy y2 ybr bry bottomrighty"),),
        "centre_x": (_of_a_box("cx xc centerx centrex xcenter xcentre"),),
        "centre_y": (_of_a_box("cy yc centery centrey ycenter ycentre"),),
        "width": (_of_a_box("w"), _of_a_box("width")),
        "height": (_of_a_box("h"), _of_a_box("height")),
        "class": ("classname categoryname", "class label name", "classid cls category categoryid"),
        "confidence": ("conf confidence", "score flag"),
        "visibility": ("visibility vis",),
        "camera": ("camera cameraid cam camid",),
    },
    [Kind({"frame", "track", *sides}, FURTHER) for sides in SIDES.values()],
    delimiters=",;\t| ",
)
DEEPSTREAM = ("framenum", "objectid")
"""Its names of the frame, which counts from 0, and of the track."""
LARGEST_FRACTION = 2


def read(source: Source, table: Table) -> Boxes:
    assert table.header is not None
    header = table.header.cells
    columns = table.columns(header)
    convention = next(name for name, sides in SIDES.items() if set(sides) <= columns.keys())
    further: list[tuple[float, float]] = []
    cameras: list[str] = []

    def boxes() -> Iterator[Box]:
        for row in table.rows():
            cells = dict(zip(TRACKS.names, row.cells, strict=True))
            try:
                frame, *values = (_number(cells[role]) for role in ("frame", *SIDES[convention]))
                further.append((_optional(cells["confidence"]), _optional(cells["visibility"])))
            except ValueError as error:
                raise UserError(
                    f"{source.path}, row {row.number}: a value is missing or no number. Mend it."
                ) from error
            cameras.append(cells["camera"])
            track = "-1" if cells["track"].lower() in ("", "nan", "none") else cells["track"]
            kind = cells["class"].removesuffix(".0").removesuffix(",0")
            yield Box(frame, track.replace(",", "."), "" if kind == "-1" else kind, values)

    found = source.gathered(boxes(), convention)
    # MOTChallenge counts pixels and frames from 1.
    names = {role: squash(header[place]) for role, place in columns.items()}
    is_mot = names.get("left") == "bbleft"
    if len(found) and np.abs(found["corners"]).max() <= LARGEST_FRACTION:
        found["corners"] *= source.size * 2
    elif is_mot:
        found["corners"] -= 1

    wanted = source.of_camera(cameras)
    found = source.keep(found, wanted, "of other cameras")
    is_deepstream = (names["frame"], names["track"]) == DEEPSTREAM
    is_index = names["frame"].endswith(("index", "idx"))
    from_one = not is_index and (is_mot or 1 in found["frame"])
    usual_first = 1 if from_one else None
    if is_deepstream:
        usual_first = 0
    found["frame"] = source.places(found["frame"], usual_first, counts_taken=True)
    flags, visibility = np.reshape(further, (-1, 2))[wanted].T
    return people_of(source, found, flags, visibility)


def _number(text: str) -> float:
    """A comma that is left in a cell is a decimal comma."""
    return float(text.replace(",", "."))


def _optional(text: str) -> float:
    return _number(text) if text else np.nan
