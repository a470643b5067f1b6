"""Which rows of a table in MOTChallenge's manner show people."""

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import read_text
from lreid_plugins.data.readers.listing import find
from lreid_plugins.data.readers.trackers.source import IGNORED, PEOPLE, Boxes, Source


def cvat_labels(source: Source) -> dict[str, str]:
    """The classes' names by their numbers, if this is CVAT's export."""
    file = find(source.path.parent, "labels.txt")
    lines = read_text(file, 1 << 20).split("\n") if file else []
    return {str(number): name for number, name in enumerate(lines, start=1)}


def is_ground_truth(
    kinds: NDArray[np.object_], flags: NDArray[np.float64], visibility: NDArray[np.float64]
) -> bool:
    """Its rows end in a flag of 0 or 1, a class from 1, and a visibility from 0 to 1.

    Trackers count classes from 0, and some write 1 for every confidence.
    """
    flagged = np.isin(flags, (0, 1)).all() and flags.any()
    visible = ((visibility >= 0) & (visibility <= 1)).all()
    return bool(flagged and visible and not {"0", ""} & set(kinds))


def people_of(
    source: Source, boxes: Boxes, flags: NDArray[np.float64], visibility: NDArray[np.float64]
) -> Boxes:
    """`flags` are confidences, unless all are 0 or 1. A column that the file lacks is NaN."""
    is_truth = is_ground_truth(boxes["kind"], flags, visibility)
    if np.isin(flags, (0, 1)).all() and flags.any():  # Some trackers write 0 throughout.
        boxes, visibility = source.keep(boxes, flags != 0, IGNORED), visibility[flags != 0]
    if not is_truth:
        return source.tracked_people(boxes, ("0", *PEOPLE))
    shown = visibility >= source.min_visibility
    boxes = source.keep(boxes, shown, "less visible than --min-visibility")
    if names := cvat_labels(source):
        boxes["kind"] = [str(names.get(kind, kind)).strip().lower() for kind in boxes["kind"]]
    return source.tracked_people(boxes, PEOPLE if names else ("1", *PEOPLE))
