"""CVAT for video 1.1."""

from collections.abc import Iterator
from xml.etree.ElementTree import ParseError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.trackers.source import CORNERS, FORMATS_READ, Box, Boxes, Source


def read(source: Source) -> Boxes:
    source.check_bytes()
    reader = _Reader(source)
    try:
        boxes = source.gathered(reader.boxes(), CORNERS)
    except UserError:
        raise
    except DefusedXmlException as error:
        raise UserError(
            f"{source.path} declares XML entities, which can read files or exhaust memory. "
            "CVAT writes none: export it again."
        ) from error
    except (ParseError, LookupError, ValueError) as error:
        raise UserError(
            f"{source.path} is not whole XML of CVAT for video 1.1 ({error}). {FORMATS_READ}"
        ) from error
    exported = source.frames.exported_by_cvat(reader.start)
    if source.first_frame is None and exported and set(boxes["frame"]) <= exported.keys():
        boxes["frame"] = np.array([exported[number] for number in boxes["frame"]], int)
    else:
        boxes["frame"] = source.places(boxes["frame"], 0)
    return source.tracked_people(boxes)


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.start = 0
        """The first frame of the task or the job."""

    def boxes(self) -> Iterator[Box]:
        source = self.source
        have_ids: list[bool] = []
        for _, element in iterparse(source.path):
            if element.tag == "original_size":
                source.check_size(element.findtext("width"), element.findtext("height"))
            elif element.tag == "start_frame":
                self.start = int(element.text or 0)
            elif element.tag == "tasks" and len(element) > 1:
                raise UserError(f"{source.path} holds several videos. Export each task on its own.")
            elif element.tag == "image":
                raise UserError(f"{source.path} has no tracks. Export it as CVAT for video 1.1.")
            elif element.tag == "track":
                track, kind = element.get("id", len(have_ids)), element.get("label", "")
                have_ids.append("id" in element.attrib)
                if have_ids[-1] != have_ids[0]:
                    raise UserError(f"In {source.path}, only some tracks have an id. Give all one.")
                for box in element.iter("box"):
                    if box.get("outside") == "1":
                        source.dropped["marked as outside"] += 1
                        continue
                    corners = [float(box.attrib[name]) for name in ("xtl", "ytl", "xbr", "ybr")]
                    yield Box(box.attrib["frame"], track, kind, corners)
                element.clear()
