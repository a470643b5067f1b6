"""How the scores follow a setting that a study swept."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from lreid_plugins.reporting.columns import summary_of
from lreid_plugins.reporting.score_figures import mean_and_spread
from lreid_plugins.reporting.study import Group
from lreid_plugins.reporting.style import COLOURS, MARKERS, panels
from lreid_plugins.store.records import SweptRow

CURVES = {"seen": "seen domains", "unseen": "unseen domains"}


def sensitivity(groups: Sequence[Group], swept: Sequence[SweptRow]) -> Figure | None:
    """A row of panels for each setting, and a line for each method."""
    by_label = {group.first.label: group for group in groups}
    lines: dict[str, dict[str, dict[str, Group]]] = defaultdict(lambda: defaultdict(dict))
    for row in swept:
        if row["label"] in by_label:
            lines[row["setting"]][row["method"]][row["value"]] = by_label[row["label"]]
    if not lines:
        return None
    curves = ["seen", "unseen"] if groups[0].first.unseen else ["seen"]
    figure, axes = panels(len(lines) * len(curves), width=3.7, columns=len(curves))
    for axis, (setting, curve) in zip(axes, [(s, c) for s in lines for c in curves], strict=True):
        values = list(dict.fromkeys(v for line in lines[setting].values() for v in line))
        if all(value.replace(".", "", 1).isdecimal() for value in values):
            values.sort(key=float)
        for number, (method, line) in enumerate(lines[setting].items()):
            places = [place for place, value in enumerate(values) if value in line]
            score = partial(summary_of, "mAP", curve, None)
            means, spreads = zip(
                *(mean_and_spread(line[values[p]], score) for p in places), strict=True
            )
            look: dict[str, Any] = {
                "color": COLOURS[(number + 2) % len(COLOURS)],
                "marker": MARKERS[number % len(MARKERS)],
            }
            axis.errorbar(places, means, spreads if any(spreads) else None, label=method, **look)
        axis.set_xticks(range(len(values)), values)
        axis.set(xlabel=setting, ylabel="mAP (%)", title=f"Mean of the {CURVES[curve]}")
        axis.grid(axis="y")
        axis.legend()
    return figure
