"""Folders of the clothes-changing sets PRCC and LTCC, whose files' paths say what is worn."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lreid_plugins.data.readers.labels import VALIDATION
from lreid_plugins.data.readers.layout import LTCC_NAME
from lreid_plugins.data.readers.listing import LeftOut, find, walk_images
from lreid_plugins.data.record import Record

PRCC_LAYOUT = "PRCC's: train/PERSON/CAMERA_x.jpg and test/CAMERA/PERSON/x.jpg"
PRCC_PATH = re.compile(
    r"(?P<split>train|val)/(?P<id>\d+)/(?P<camera>[ABC])_[^/]*"
    r"|test/(?P<test_camera>[ABC])/(?P<test_id>\d+)/[^/]*"
)


def prcc_folder(root: Path) -> Path | None:
    """The one with its photographs. Its sketches lie beside it."""
    for folder in filter(None, (root, find(root, "rgb"), find(root, "prcc/rgb"))):
        if all((folder / "test" / camera).is_dir() for camera in "ABC"):
            first = next(iter(walk_images(folder)), "")
            return folder if PRCC_PATH.fullmatch(first) else None
    return None


def read_prcc(root: Path, folder: Path, left_out: LeftOut) -> dict[str, list[Record]]:
    """Camera A is the gallery, and B and C are the queries."""
    prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
    parts = defaultdict(list)
    for path in walk_images(folder, left_out, prefix):
        match = PRCC_PATH.fullmatch(path.removeprefix(prefix))
        if match is None:
            left_out["outside PRCC's layout"].append(path)
        elif match["split"]:
            split = "train" if match["split"] == "train" else VALIDATION
            parts[split].append(Record(path, match["id"], match["camera"]))
        else:
            split = "gallery" if match["test_camera"] == "A" else "query"
            parts[split].append(Record(path, match["test_id"], match["test_camera"]))
    return parts


def prcc_clothes(records: Iterable[Record]) -> dict[str, str]:
    """People wear the same in A and B, and other clothes in C."""
    return {record.path: "2" if record.camera == "C" else "1" for record in records}


def ltcc_clothes(records: Iterable[Record]) -> dict[str, str]:
    """Empty unless every name has them."""
    clothes = {}
    for record in records:
        match = LTCC_NAME.match(record.path.rpartition("/")[2])
        if match is None:
            return {}
        clothes[record.path] = match["clothes"]
    return clothes
