"""A tracker's or an annotation tool's output, whichever format it has."""

from pathlib import Path

from lreid_plugins._utils import UserError, unknown
from lreid_plugins.data.readers.trackers import coco, cvat, mot, ultralytics
from lreid_plugins.data.readers.trackers.source import Reader

READERS: dict[str, Reader] = {
    "mot": mot.read,
    "aicity": mot.read_ai_city,
    "ultralytics": ultralytics.read,
    "cvat": cvat.read,
    "coco": coco.read,
}
BY_SUFFIX = {".txt": "mot", ".csv": "mot", ".tsv": "mot", ".xml": "cvat", ".json": "coco"}


def find_reader(path: Path, stated: str | None) -> Reader:
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Check the path.")
    if stated is None and path.is_dir():
        stated = "mot" if mot.ground_truth_in(path) else "ultralytics"
    name = (stated or BY_SUFFIX.get(path.suffix.lower(), "")).lower()
    if not name:
        raise UserError(f"The format of {path} is unclear. Pass --format {'|'.join(READERS)}.")
    if name not in READERS:
        raise unknown("format", name, READERS)
    return READERS[name]
