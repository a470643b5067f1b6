"""One labelled image, and the order of labels."""

import re
from collections.abc import Iterable
from typing import NamedTuple

SPLITS = ("train", "query", "gallery")
CLOTHES = "clothes"
"""The attribute that `data.clothes_rule` reads."""


class Record(NamedTuple):
    """One image. Identities, cameras and tracklets are text, and belong to their domain."""

    path: str
    identity: str
    camera: str | None = None
    tracklet: str | None = None

    @property
    def view(self) -> tuple[str, str]:
        """Images of one identity that share this are too alike to count as a match."""
        if self.camera is not None:
            return "camera", self.camera
        return ("image", self.path) if self.tracklet is None else ("tracklet", self.tracklet)

    @property
    def labels(self) -> tuple[str, str | None, str | None]:
        """All but the path. The images of one tracklet share them."""
        return self.identity, self.camera, self.tracklet


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts numbers inside text by value: 2 comes before 10."""
    parts = re.split(r"([0-9]{1,18})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def identities(records: Iterable[Record]) -> list[str]:
    """The records' identities, smallest first."""
    return sorted({record.identity for record in records}, key=natural_key)


def in_recording(recording: str, tracklet: str) -> str:
    """A record's tracklet. Each of a camera's recordings numbers its tracks anew."""
    return f"{recording}/{tracklet}" if recording else tracklet
