"""One part of a report: the rows that share their data, and what is drawn of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from matplotlib.figure import Figure

from lreid_plugins.reporting.study import Group

T = TypeVar("T")


class Drawn(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure | None


@dataclass
class Section:
    groups: Sequence[Group]
    highlighted: Sequence[Group]
    """They are drawn in colour, and only they get panels of their own."""
    baseline: Group
    not_drawn: list[str] = field(default_factory=list)
    """Why some figures lack some rows."""

    def for_each(self, what: str, read: Callable[[Group], T]) -> dict[str, T]:
        """By each highlighted row's label. One whose files cannot be read is noted instead."""
        found = {}
        for group in self.highlighted:
            try:
                found[group.label] = read(group)
            except (OSError, ValueError, KeyError):
                continue
        lacking = [group.label for group in self.highlighted if group.label not in found]
        if lacking:
            self.not_drawn.append(f"The {what} are absent or damaged for: {', '.join(lacking)}.")
        return found
