"""COCO's JSON with a track id on each annotation."""

import json
import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from lreid_plugins._utils import UserError, read_text
from lreid_plugins.data.readers.trackers.source import (
    FORMATS_READ,
    IGNORED,
    MAX_BYTES,
    Box,
    Boxes,
    Source,
)
from lreid_plugins.data.record import natural_key

TRACK_KEYS = ("track_id", "instance_id", "tracking_id")
LABEL_STUDIO_KEYS = ('"videorectangle"', '"sequence"', '"completed_by"', '"annotation_id"')


def read(source: Source) -> Boxes:
    text = read_text(source.path, MAX_BYTES)
    try:
        content = json.loads(text)
        if isinstance(content, list) and any(key in text for key in LABEL_STUDIO_KEYS):
            raise UserError(f"{source.path} is Label Studio's export. {FORMATS_READ}")
        return source.tracked_people(source.gathered(_boxes(source, content), None))
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{source.path} is not whole COCO JSON, with images and annotations ({error!r}). "
            f"{FORMATS_READ}"
        ) from error


def _boxes(source: Source, content: dict[str, Any]) -> Iterator[Box]:
    places = _places(source, content["images"])
    kinds = {kind["id"]: kind["name"] for kind in content.get("categories", ())}
    for annotation in content["annotations"]:
        facts = annotation | (annotation.get("attributes") or {})
        if facts.get("iscrowd") or facts.get("ignore"):
            source.dropped[IGNORED] += 1
            continue
        track = next((facts[key] for key in TRACK_KEYS if facts.get(key) is not None), -1)
        kind = kinds[facts["category_id"]] if kinds else ""
        left, top, width, height = map(float, facts["bbox"])
        yield Box(places[facts["image_id"]], track, kind, (left, top, width, height))


def _places(source: Source, images: list[dict[str, Any]]) -> dict[Any, int]:
    """Of each image among the frames: by its name, in order, or by the number in its name."""
    frames = source.frames
    stems = {image["id"]: PureWindowsPath(image["file_name"]).stem for image in images}
    if len(set(stems.values())) < len(stems) or len({i.get("video_id") for i in images}) > 1:
        raise UserError(f"{source.path} holds several videos. Export each on its own.")
    for width, height in {(image.get("width"), image.get("height")) for image in images}:
        source.check_size(width, height)

    absent = [stem for stem in stems.values() if stem not in frames.places]
    if not absent:
        return {key: frames.places[stem] for key, stem in stems.items()}
    if len(absent) == len(stems):
        frames.check_whole()
        if len(stems) == frames.count and source.first_frame is None:
            in_order = sorted(stems, key=lambda key: natural_key(stems[key]))
            return {key: place for place, key in enumerate(in_order)}
        matches = [re.fullmatch(r".*?([0-9]{1,15})", stem) for stem in stems.values()]
        if all(matches):
            numbers = np.array([int(match[1]) for match in matches if match])
            return dict(zip(stems, source.places(numbers, None).tolist(), strict=True))
    raise UserError(
        f"{frames.path} has no frame {absent[0]}, which {source.path} names. Give the frames that "
        "were tracked."
    )
