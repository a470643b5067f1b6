"""The figures of a section that need no images, with their captions."""

from collections.abc import Iterator

import pandas as pd

from lreid_plugins._utils import UserError
from lreid_plugins.reporting import feature_figures, score_figures
from lreid_plugins.reporting.section import Drawn, Section
from lreid_plugins.reporting.sensitivity import sensitivity
from lreid_plugins.reporting.study import Group, Study
from lreid_plugins.reporting.style import Styles


def draw_sweeps(section: Section, study: Study) -> Drawn:
    caption = (
        "Test scores after the last step, ± one standard deviation where there are several seeds. "
        "Choosing a value from this figure would be tuning on test data."
    )
    return Drawn("sensitivity", "Sensitivity", caption, sensitivity(section.groups, study.swept))


def draw_results(section: Section, styles: Styles) -> Iterator[Drawn]:
    groups = section.groups
    several = any(len(group.results) > 1 for group in groups)
    spread = " Bands and bars are ± one standard deviation over seeds." if several else ""
    at_once = not all(group.first.matrix.is_sequence for group in groups)
    yield Drawn(
        "progress",
        "Scores after each step",
        "The set of seen domains grows with each step, so their mean is not a learning curve."
        + (" Joint training has one step, shown with the others' last." if at_once else "")
        + spread,
        score_figures.progress(groups, styles),
    )
    yield Drawn(
        "matrix",
        "Every domain after every step",
        "Step 0 is the untrained model. Domains right of the white line are never trained on.",
        score_figures.matrices(section.highlighted),
    )
    yield Drawn(
        "cmc",
        "CMC curves after the last step",
        "The share of queries with a true match at or before each rank.",
        score_figures.cmc(groups, styles),
    )
    yield Drawn(
        "tradeoff",
        "Forgetting against generalisation",
        "Up and to the left is better."
        + (" Joint training has no forgetting." if at_once else "")
        + spread,
        score_figures.tradeoff(groups, styles),
    )
    logs = section.for_each(
        "loss logs", lambda g: pd.concat(map(score_figures.read_losses, g.results))
    )
    yield Drawn(
        "losses",
        "Losses",
        "Means over ten iterations and over seeds, with each method's weight but before any ramp. "
        "Methods that share their first step lie on top of each other there.",
        score_figures.losses(groups, styles, logs) if logs else None,
    )
    samples = section.for_each("feature samples", _samples)
    sampled = [group for group in section.highlighted if group.label in samples]
    if sampled:
        role = "unseen" if groups[0].first.unseen else "seen"
        source = f"{role} domains, for each method's lowest seed"
        yield Drawn(
            "tsne",
            "t-SNE of test features",
            f"The same randomly chosen people of the {source}. Lines join one person's images: "
            "short lines are good. Positions cannot be compared between panels.",
            feature_figures.tsne(sampled, samples),
        )
        yield Drawn(
            "distances",
            "Distances between test features after the last step",
            f"Pairs in a fixed sample of the {source}. Overlap is the area that the two "
            "histograms share: lower is better.",
            feature_figures.histograms(sampled, samples),
        )


def _samples(group: Group) -> feature_figures.Samples:
    samples = feature_figures.read_samples(group.first)
    if not samples[group.first.matrix.steps]:
        raise UserError("No sample is left.")
    return samples
