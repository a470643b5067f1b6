"""A page of proposed links. It shows people, so it is only made on request."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment

from lreid_plugins._utils import write_bytes
from lreid_plugins.data.loading.images import open_image

MAX_TRACKS = 2000
THUMBNAIL = 64, 128


def write_links_page(tracks: Sequence[Any], path: Path) -> None:
    linked = [track for track in tracks if track.confidence is not None]
    people = defaultdict(list)
    for track in linked[:MAX_TRACKS]:
        shown = dict.fromkeys(track.images[len(track.images) * n // 3] for n in (1, 2))
        people[track.person].append((track, list(map(thumbnail, shown))))
    source = (files(__package__) / "links.html.jinja").read_text("utf-8")
    page = Environment(autoescape=True, trim_blocks=True).from_string(source)
    write_bytes(path, page.render(people=people, more=len(linked[MAX_TRACKS:])).encode())


def thumbnail(path: Path) -> str:
    open_image(path).resize(THUMBNAIL).save(content := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()
