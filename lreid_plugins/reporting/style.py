"""One look for all figures, and one colour for a method wherever it appears."""

import logging
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lreid_plugins.reporting.captions import row_label
from lreid_plugins.reporting.study import Group

log = logging.getLogger(__name__)

# Okabe and Ito's palette without its yellow, then Paul Tol's muted one. Markers differ as well.
COLOURS = [
    *("#7F7F7F", "#56B4E9", "#0072B2", "#CC79A7", "#009E73", "#E69F00", "#D55E00", "#000000"),
    *("#332288", "#999933", "#882255", "#44AA99", "#AA4499", "#117733"),
]
MARKERS = "o^svD<PXh>pd"
FIXED_ORDER = ["sft", "sft-t", "lwf", "spd", "crl", "crl-t", "aka", "joint"]
FREE_FIRST = (6, 2, 4, 5, 3, 1, 8, 9, 10, 11, 12, 13, 7, 0)
"""The order in which other rows take the colours: the most distinct first."""
GREY: dict[str, Any] = {"color": "#CCCCCC", "marker": ".", "zorder": 1}
RC: Any = {
    "text.parse_math": False,  # A name with $ in it stays text.
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#E5E5E5",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "figure.figsize": (6.4, 4.8),
}

COLUMN = 3.25
"""Inches, as in CVPR's template."""
IN_A_COLUMN = {
    "font.size": 8,
    "axes.titlesize": 8,
    "lines.markersize": 4,
    "figure.figsize": (COLUMN, COLUMN),
}


class Styles:
    def __init__(self, highlighted: Sequence[Group]) -> None:
        """The usual baselines keep their colours. The other rows take those that are left."""
        labels = list(dict.fromkeys(group.label for group in highlighted))
        self._places = {label: FIXED_ORDER.index(label) for label in labels if label in FIXED_ORDER}
        free = (
            place
            for place in chain(FREE_FIRST, count(len(COLOURS)))
            if place not in self._places.values()
        )
        self._places |= {label: next(free) for label in labels if label not in self._places}

    def limited_to(self, highlighted: Sequence[Group]) -> "Styles":
        """For one section of several. A row has the same colour in each that highlights it."""
        limited = Styles(())
        limited._places = {group.label: self._places[group.label] for group in highlighted}
        return limited

    def is_grey(self, group: Group) -> bool:
        return group.label not in self._places

    def of(self, group: Group) -> dict[str, Any]:
        if self.is_grey(group):
            return dict(GREY)
        place = self._places[group.label]
        return {"color": COLOURS[place % len(COLOURS)], "marker": MARKERS[place % len(MARKERS)]}

    def legend(self, figure: Figure, groups: Sequence[Group]) -> None:
        """Below the panels. The figure grows by its height, so that they keep their size."""
        coloured = [group for group in groups if not self.is_grey(group)]
        handles = [Line2D([], [], **self.of(group)) for group in coloured]
        labels = [row_label(group) for group in coloured]
        if len(coloured) < len(groups):
            handles.append(Line2D([], [], **GREY))
            labels.append(f"{len(groups) - len(coloured)} more")
        font_size = matplotlib.rcParams["font.size"]
        letters = int(figure.get_figwidth() * 110 / font_size)
        most_columns = max(1, letters // (7 + max(map(len, labels))))
        lines = math.ceil(len(labels) / most_columns)
        figure.legend(
            handles, labels, loc="outside lower center", ncols=math.ceil(len(labels) / lines)
        )
        figure.set_figheight(figure.get_figheight() + (lines - 1) * 1.5 * font_size / 72)


def in_a_column() -> bool:
    return matplotlib.rcParams["figure.figsize"][0] == COLUMN


def panels(
    number: int, width: float = 3.0, height: float = 2.8, columns: int = 4, **share: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with this many panels, in rows that are as even as they can be."""
    if in_a_column():
        rows = number
        columns = 1
        size = COLUMN, 0.6 * height * number + 0.5
    else:
        rows = math.ceil(number / columns)
        columns = math.ceil(number / rows)
        size = max(4.5, width * columns), height * rows + 0.5
    figure = Figure(size, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **share).ravel())
    for spare in axes[number:]:
        spare.remove()
    return figure, axes[:number]


@contextmanager
def drawing(texts: Iterable[str], column: bool = False) -> Iterator[None]:
    """Our look, with whichever installed fonts supply the signs that the default one lacks."""
    default = font_manager.findfont(font_manager.FontProperties())
    lacking = {ord(sign) for text in texts for sign in text if not sign.isascii()}
    lacking -= font_manager.get_font(default).get_charmap().keys()
    families = list(matplotlib.rcParams["font.family"])
    # The system is asked, since matplotlib's own list misses fonts that were installed later.
    installed = sorted(font_manager.findSystemFonts()) if lacking else []
    for file in installed:
        with suppress(OSError, RuntimeError):  # Such as a font of coloured bitmaps.
            font = font_manager.get_font(file)
            if supplied := lacking & font.get_charmap().keys():
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                lacking -= supplied
    if lacking:
        signs = "".join(map(chr, sorted(lacking)))
        log.warning(
            "No installed font has %s, so figures show boxes. Install one, such as Noto.", signs
        )
    look = RC | {"font.family": families} | (IN_A_COLUMN if column else {})
    with matplotlib.rc_context(look), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
