"""Ranked matches with their pictures. They show people, so they are only made on request."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from lreid_plugins.data.loading.images import Tile, open_image
from lreid_plugins.galleries.finding import Match
from lreid_plugins.galleries.holders import holders_of
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.ledger import write_entered
from lreid_plugins.store.outputs import MADE_BY

MAX_PICTURED = 20
FRAMES = {None: "#999999", True: "#0072B2", False: "#D55E00"}


def contact_sheet(rows: Sequence[Sequence[Tile]]) -> Figure:
    """A query and its matches in each row."""
    columns = max(map(len, rows))
    figure = Figure((max(4.5, 0.85 * columns), 1.75 * len(rows) + 0.3), layout="constrained")
    for axes, row in zip(figure.subplots(len(rows), columns, squeeze=False), rows, strict=True):
        for axis in axes[len(row) :]:
            axis.remove()
        for axis, tile in zip(axes, row, strict=False):
            axis.imshow(tile.image.resize((96, 192)))
            axis.set(xticks=[], yticks=[])
            axis.set_title(tile.caption, size=9)
            axis.spines[:].set(visible=True, color=FRAMES[tile.correct], linewidth=3)
    return figure


def write_matches(
    found: Mapping[Path, Sequence[Match]],
    picture: Path,
    run: RunFolder | None,
    gallery: Path | None,
) -> None:
    """The picture of a search. It is entered wherever an erasure or a purge would look for it."""
    shown = {query: matches[:MAX_PICTURED] for query, matches in list(found.items())[:MAX_PICTURED]}
    rows = [
        [_tile(query, "query"), *(_tile(match.path, f"{match.distance:.2f}") for match in matches)]
        for query, matches in shown.items()
    ]
    content = io.BytesIO()
    contact_sheet(rows).savefig(content, format="png", metadata={"Software": MADE_BY})
    crops = [*shown, *(match.path for matches in shown.values() for match in matches if match.path)]
    write_entered(holders_of(crops, run, gallery), picture, "picture", content.getvalue())


def _tile(path: Path | None, caption: str) -> Tile:
    """A gallery's crops may have been deleted."""
    is_there = path is not None and path.is_file()
    return Tile(
        open_image(path) if path and is_there else Image.new("RGB", (1, 2), "lightgrey"), caption
    )
