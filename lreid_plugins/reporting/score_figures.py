"""Figures of scores and losses."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lreid_plugins._utils import UserError
from lreid_plugins.reporting.captions import row_label
from lreid_plugins.reporting.columns import Value, score_of, summary_of
from lreid_plugins.reporting.study import Group
from lreid_plugins.reporting.style import Styles, panels
from lreid_plugins.reporting.table import measure
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.result import Result
from lreid_plugins.training.ledger import TOTAL


def mean_and_spread(group: Group, value: Value) -> tuple[float, float]:
    found = measure(group.by_seed(value).values())
    return (found.value, found.spread or 0.0) if found else (np.nan, 0.0)


def progress(groups: Sequence[Group], styles: Styles) -> Figure:
    first = groups[0].first
    steps = range(1, len(first.seen) + 1)
    curves: dict[str, Callable[..., float | None]] = {
        f"First domain: {first.seen[0]}": partial(score_of, "mAP", first.seen[0]),
        "Mean of the domains seen so far": partial(summary_of, "mAP", "seen"),
    }
    if first.unseen:
        curves["Mean of the unseen domains"] = partial(summary_of, "mAP", "unseen")
    figure, axes = panels(len(curves), width=3.7, height=3.3)
    for axis, (title, curve) in zip(axes, curves.items(), strict=True):
        for group in groups:
            style = styles.of(group)
            if not group.first.matrix.is_sequence:
                mean, spread = mean_and_spread(group, partial(curve, None))
                axis.errorbar(steps[-1], mean, spread or None, **style)
                continue
            means, spreads = np.array([mean_and_spread(group, partial(curve, t)) for t in steps]).T
            axis.plot(steps, means, **style)
            if not styles.is_grey(group):
                band = means - spreads, means + spreads
                axis.fill_between(steps, *band, color=style["color"], alpha=0.15, lw=0)
        axis.set(title=title, xlabel="after training on", xlim=(0.8, steps[-1] + 0.2))
        axis.set_xticks(steps, first.seen, **_slanted(first.seen))
        axis.grid(axis="y")
    axes[0].set_ylabel("mAP (%)")
    styles.legend(figure, groups)
    return figure


def _slanted(names: Sequence[str]) -> dict[str, Any]:
    return {"rotation": 30, "ha": "right"} if len(names) * max(map(len, names)) > 36 else {}


def matrices(groups: Sequence[Group]) -> Figure:
    first = groups[0].first
    domains = [*first.seen, *first.unseen]
    size = {"width": 1.0 + 0.45 * len(domains), "height": 1.5 + 0.35 * len(first.seen)}
    figure, axes = panels(len(groups), columns=4 if len(domains) < 7 else 2, **size)
    grids = [_grid(group, domains) for group in groups]
    top = max(1.0, *(np.nan_to_num(grid).max() for grid in grids))
    for axis, group, cells in zip(axes, groups, grids, strict=True):
        image = axis.imshow(cells, cmap="viridis", vmin=0, vmax=top, aspect="auto")
        for (row, column), value in np.ndenumerate(cells):
            text = "–" if np.isnan(value) else f"{value:.0f}"
            colour = "white" if value < 0.6 * top else "black"
            axis.text(column, row, text, ha="center", va="center", color=colour, size=9)
        axis.axvline(len(first.seen) - 0.5, color="white", lw=3)
        axis.set_xticks(range(len(domains)), domains, rotation=40, ha="right")
        axis.set(title=row_label(group), yticks=range(len(cells)), ylabel="step")
    figure.colorbar(image, ax=axes, label="mAP (%)", aspect=30)
    return figure


def _grid(group: Group, domains: Sequence[str]) -> NDArray[np.float64]:
    steps = range(group.first.matrix.steps + 1)
    return np.array(
        [[mean_and_spread(group, partial(_cell, t, d))[0] for d in domains] for t in steps]
    )


def _cell(step: int, domain: str, result: Result) -> float | None:
    return result.matrix.score(step, domain)


def cmc(groups: Sequence[Group], styles: Styles) -> Figure:
    first = groups[0].first
    domains = [*first.seen, *first.unseen]
    figure, axes = panels(len(domains), width=3.2, columns=4 if len(domains) != 5 else 3)
    for axis, name in zip(axes, domains, strict=True):
        for group in groups:
            cells = [
                result.matrix.rows[result.matrix.steps].scores.get(name) for result in group.results
            ]
            if all(cells):
                curve = 100 * np.mean([cell["cmc"] for cell in cells if cell], axis=0)
                axis.plot(
                    range(1, len(curve) + 1),
                    curve,
                    markevery=[0, 4, 9, 19],
                    ms=4,
                    **styles.of(group),
                )
        title = f"{name} (unseen)" if name in first.unseen else name
        axis.set(title=title, xlabel="rank", ylabel="matched (%)", xticks=[1, 5, 10, 15, 20])
        axis.grid(axis="y")
    styles.legend(figure, groups)
    return figure


def tradeoff(groups: Sequence[Group], styles: Styles) -> Figure | None:
    figure, (axis,) = panels(1, width=6, height=4)
    shown = []
    for group in groups:
        (x, x_spread), (y, y_spread) = (
            mean_and_spread(group, partial(summary_of, "mAP", name, None))
            for name in ("forgetting", "unseen")
        )
        if not np.isnan(x + y):
            bars = (None, None) if styles.is_grey(group) else (y_spread or None, x_spread or None)
            axis.errorbar(x, y, *bars, ms=9, **styles.of(group))
            shown.append(group)
    if not shown:
        return None
    axis.set(xlabel="forgetting: mAP lost since its best (points)", ylabel="ū: unseen mAP (%)")
    axis.margins(0.15)
    axis.grid()
    styles.legend(figure, shown)
    return figure


def read_losses(result: Result) -> pd.DataFrame:
    """With `position`: the steps finished, plus the share of the current one."""
    folder = RunFolder(result.folder)
    if not folder.losses.exists():
        raise UserError(f"{folder.losses} is missing.")
    columns = ["step", "epoch", "iteration", "loss", "value"]
    log = pd.DataFrame(folder.read_losses(result.matrix.steps), columns=columns)
    phase = log["loss"].map(lambda name: name.rpartition("/")[0])  # Each counts for itself.
    share = log["iteration"] / log.groupby(["step", phase])["iteration"].transform("max")
    span = len(result.matrix.stages[0])
    return log.assign(position=log["step"] - 1 + share * span, value=log["value"].astype(float))


def losses(groups: Sequence[Group], styles: Styles, logs: dict[str, pd.DataFrame]) -> Figure:
    shown = [group for group in groups if group.label in logs]
    names = [
        n for n in dict.fromkeys(n for log in logs.values() for n in log["loss"]) if n != TOTAL
    ]
    figure, axes = panels(max(1, len(names)), width=3.1, height=2.6)
    for axis, name in zip(axes, names, strict=False):
        for group in shown:
            log = logs[group.label]
            style = styles.of(group)
            for _, part in log[log["loss"] == name].groupby("step"):
                means = part.groupby("position")["value"].mean()
                axis.plot(means.index, means, lw=1.2, ms=4, markevery=[-1], **style)
        steps = len(groups[0].first.seen)
        axis.set(
            title=name, xlabel="steps finished", xticks=range(steps + 1), xlim=(0, steps + 0.1)
        )
        axis.grid(axis="x")
    styles.legend(figure, shown)
    return figure
