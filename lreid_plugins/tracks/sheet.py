"""A picture of a few tracks. Boxes of the wrong size or frame can be seen, but not detected."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from PIL import Image, ImageDraw, ImageOps

from lreid_plugins.data.loading.images import open_image

T = TypeVar("T")
TRACKS, CROPS_EACH = 8, 8
TILE_WIDTH, TILE_HEIGHT, GAP = 64, 128, 4
LABEL_WIDTH = 72


def contact_sheet(tracks: Mapping[int, Sequence[Path]]) -> bytes:
    """A JPEG with a row for each of a few tracks, from the first to the last."""
    shown = _spread(list(tracks), TRACKS)
    columns = min(CROPS_EACH, max(len(tracks[track]) for track in shown))
    size = LABEL_WIDTH + columns * (TILE_WIDTH + GAP), len(shown) * (TILE_HEIGHT + GAP)
    sheet = Image.new("RGB", size, "white")
    for row, track in enumerate(shown):
        top = row * (TILE_HEIGHT + GAP)
        ImageDraw.Draw(sheet).text((GAP, top + TILE_HEIGHT // 2), f"track {track}", "black")
        for column, path in enumerate(_spread(tracks[track], CROPS_EACH)):
            tile = ImageOps.pad(open_image(path), (TILE_WIDTH, TILE_HEIGHT), color="white")
            sheet.paste(tile, (LABEL_WIDTH + column * (TILE_WIDTH + GAP), top))
    sheet.save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()


def _spread(items: Sequence[T], most: int) -> Sequence[T]:
    if len(items) <= most:
        return items
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]
