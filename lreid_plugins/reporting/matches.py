"""Ranked matches with their pictures. They show people, so they are only made on request."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from lreid_plugins.data.loading.images import Tile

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
