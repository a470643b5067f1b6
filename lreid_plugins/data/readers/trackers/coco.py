"""COCO's JSON with a track id on each annotation."""

import json
import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from numpy.typing import NDArray

from lreid_plugins._utils import UserError, read_text
from lreid_plugins.data.readers.trackers.boxes import IGNORED, MAX_BYTES, Box, Source
from lreid_plugins.data.record import natural_key

TRACK_KEYS = ("track_id", "instance_id", "tracking_id")


def read(source: Source) -> NDArray[Any]:
    text = read_text(source.path, MAX_BYTES)
    try:
        return source.tracked_people(_boxes(source, json.loads(text)))
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{source.path} is not whole COCO JSON, with images and annotations ({error!r}). "
            "Export it again."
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
        yield Box(places[facts["image_id"]], int(track), kind, *map(float, facts["bbox"]))


def _places(source: Source, images: list[dict[str, Any]]) -> dict[Any, int]:
    """Of each image among the frames: by its name, by CVAT's number, or in order."""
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
        stated = r"frame_([0-9]+)" if source.first_frame is None else r".*?([0-9]+)"
        if all(numbers := [re.fullmatch(stated, stem) for stem in stems.values()]):
            return {k: source.place(int(n[1]), 0) for k, n in zip(stems, numbers, strict=True) if n}
    raise UserError(
        f"{frames.path} has no frame {absent[0]}, which {source.path} names. Give the frames that "
        "were tracked, or the number in the first one's name as --first-frame."
    )
