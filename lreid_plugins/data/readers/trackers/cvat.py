"""CVAT for video 1.1."""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse
from numpy.typing import NDArray

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.trackers.boxes import Box, Source


def read(source: Source) -> NDArray[Any]:
    source.check_bytes()
    source.frames.check_whole()
    try:
        return source.tracked_people(_boxes(source))
    except UserError:
        raise
    except DefusedXmlException as error:
        raise UserError(
            f"{source.path} declares XML entities, which can read files or exhaust memory. "
            "CVAT writes none: export it again."
        ) from error
    except (ParseError, LookupError, ValueError) as error:
        raise UserError(
            f"{source.path} is not whole XML of CVAT for video 1.1 ({error}). Export it again."
        ) from error


def _boxes(source: Source) -> Iterator[Box]:
    for _, element in iterparse(source.path):
        if element.tag == "original_size":
            source.check_size(element.findtext("width"), element.findtext("height"))
        elif element.tag == "tasks" and len(element) > 1:
            raise UserError(f"{source.path} holds several videos. Export each task on its own.")
        elif element.tag == "image":
            raise UserError(f"{source.path} has no tracks. Export it as CVAT for video 1.1.")
        elif element.tag == "track":
            track, kind = int(element.attrib["id"]), element.get("label", "")
            for box in element.iter("box"):
                if box.get("outside") == "1":
                    source.dropped["marked as outside"] += 1
                    continue
                left, top, right, bottom = (
                    float(box.attrib[name]) for name in ("xtl", "ytl", "xbr", "ybr")
                )
                place = source.place(int(box.attrib["frame"]), 0)
                yield Box(place, track, kind, left, top, right - left, bottom - top)
            element.clear()
