"""What a report says first, and which of its rows the figures single out."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lreid_plugins.reporting.captions import row_label
from lreid_plugins.reporting.columns import LOWER_IS_BETTER, summary_of
from lreid_plugins.reporting.study import Group
from lreid_plugins.reporting.table import Measure, measure, paired_difference

ALL_IN_COLOUR, BEST_IN_COLOUR = 8, 4
QUESTIONS = {
    "seen": "Best on the seen domains",
    "unseen": "Best on the unseen domains",
    "forgetting": "Least forgetting",
}


class Ranked(NamedTuple):
    group: Group
    by_seed: dict[int, float]
    mean: Measure


def ranking(groups: Sequence[Group], name: str) -> list[Ranked]:
    """By a summary of mAP, the best first. Rows that lack it are left out."""
    found = []
    for group in groups:
        by_seed = group.by_seed(partial(summary_of, "mAP", name, None))
        if mean := measure(by_seed.values()):
            found.append(Ranked(group, by_seed, mean))
    return sorted(found, key=lambda row: row.mean.value, reverse=name not in LOWER_IS_BETTER)


def _lifelong(groups: Sequence[Group]) -> list[Group]:
    """Joint training is a bound, and no rival."""
    return [group for group in groups if group.first.matrix.is_sequence]


def answers(groups: Sequence[Group]) -> list[str]:
    sentences = []
    for name, question in QUESTIONS.items():
        ranked = ranking(_lifelong(groups), name)
        if len(ranked) < 2:
            continue
        best, second = ranked[:2]
        sentences.append(
            f"{question}: {row_label(best.group)}, with {best.mean} points of mAP. Next is "
            f"{row_label(second.group)}, with {second.mean}. {_verdict(best, second)}"
        )
    if sentences and groups[0].first.generated:
        sentences.append("These people are generated, so this says nothing about real cameras.")
    return sentences


def _verdict(best: Ranked, second: Ranked) -> str:
    gap = paired_difference(best.by_seed, second.by_seed)
    if gap is None or gap.spread is None:
        return "They share too few seeds to tell this gap from noise."
    # The seeds that both have may be only some of those behind their means.
    agrees = gap.value * (best.mean.value - second.mean.value) > 0
    if agrees and abs(gap.value) > gap.spread:
        return "The gap is larger than its 95% interval over seeds."
    return "The gap lies within the noise of the seeds."


def highlighted(groups: Sequence[Group], asked: Sequence[str], baseline: Group) -> list[Group]:
    """Those that were asked for. Else all of a few, or the best and the baseline among many."""
    named = [group for group in groups if group.names & set(asked)]
    if named:
        return named
    if len(groups) <= ALL_IN_COLOUR:
        return list(groups)
    rivals = _lifelong(groups)
    best = [*ranking(rivals, "seen")[:BEST_IN_COLOUR], *ranking(rivals, "unseen")[:1]]
    chosen = {group.label: group for group in (*(row.group for row in best), baseline)}
    return list(chosen.values())
