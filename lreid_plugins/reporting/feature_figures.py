"""Figures of test features, from the sample that each run keeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from sklearn.manifold import TSNE
from sklearn.metrics import pairwise_distances

from lreid_plugins.reporting.captions import row_label
from lreid_plugins.reporting.study import Group
from lreid_plugins.reporting.style import COLUMN, MARKERS, in_a_column, panels
from lreid_plugins.store.arrays import read_arrays
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.result import Result

Sample = dict[str, NDArray[Any]]
Samples = dict[int, dict[str, Sample]]
"""By step, then by domain."""

TSNE_PEOPLE = 20
BINS = 40
COLUMNS = 4


def read_samples(result: Result) -> Samples:
    """Of the first and last step, on the unseen domains if there are any."""
    folder = RunFolder(result.folder)
    return {
        step: {
            name: read_arrays(folder.sample(step, name))
            for name in result.unseen or result.seen
            if folder.sample(step, name).exists()
        }
        for step in (1, result.matrix.steps)
    }


def _distance(group: Group) -> str:
    return group.first.setup_record.settings["eval"]["distance"]


def pair_distances(samples: Sequence[Sample], distance: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Same-person pairs that the camera rule keeps, and different-person pairs, within domains."""
    same = []
    different = []
    for sample in samples:
        distances = pairwise_distances(sample["features"].astype(np.float32), metric=distance)
        first, second = np.triu_indices(len(distances), 1)
        one_person = sample["identities"][first] == sample["identities"][second]
        two_views = sample["views"][first] != sample["views"][second]
        same.append(distances[first, second][one_person & two_views])
        different.append(distances[first, second][~one_person])
    return np.concatenate(same), np.concatenate(different)


def overlap(same: NDArray[Any], different: NDArray[Any]) -> tuple[float, NDArray[Any], list[Any]]:
    """The area that two normalised histograms share, their bin edges, and the histograms."""
    edges = np.histogram_bin_edges(np.concatenate([same, different]), BINS)
    shares = [np.histogram(values, edges)[0] / max(1, len(values)) for values in (same, different)]
    return float(np.minimum(shares[0], shares[1]).sum()), edges, shares


def histograms(groups: Sequence[Group], samples: dict[str, Samples]) -> Figure:
    figure, axes = panels(len(groups), height=2.4)
    for axis, group in zip(axes, groups, strict=True):
        last = list(samples[group.label][group.first.matrix.steps].values())
        shared, edges, (same, different) = overlap(*pair_distances(last, _distance(group)))
        handles = [
            axis.stairs(100 * same, edges, fill=True, color="#44AA99", alpha=0.7),
            axis.stairs(100 * different, edges, color="#332288", lw=1.5),
        ]
        title = f"{row_label(group)}: overlap {100 * shared:.0f}%"
        axis.set(title=title, xlabel=f"{_distance(group)} distance", ylabel="pairs (%)")
    figure.legend(handles, ["same person", "different people"], loc="outside lower center", ncols=2)
    return figure


def tsne(groups: Sequence[Group], samples: dict[str, Samples]) -> Figure:
    """Blocks of up to four methods, with the first step above the last."""
    columns = 1 if in_a_column() else min(COLUMNS, len(groups))
    blocks = -(-len(groups) // columns)
    width = COLUMN if in_a_column() else max(4.5, 2.9 * columns)
    figure = Figure((width, 5.2 * blocks + 0.4), layout="constrained")
    axes = figure.subplots(2 * blocks, columns, squeeze=False)
    for axis in axes.ravel():
        axis.set_axis_off()
    domains = list(
        dict.fromkeys(n for steps in samples.values() for s in steps.values() for n in s)
    )
    for place, group in enumerate(groups):
        last = group.first.matrix.steps
        for row, step in enumerate((1, last)):
            if row or last > 1:
                axis = axes[2 * (place // columns) + row, place % columns]
                _scatter(axis, samples[group.label][step], domains, _distance(group))
                when = f"step {step}" if group.first.matrix.is_sequence else "its only step"
                axis.set_title(f"{row_label(group)}, after {when}")
    handles = [Line2D([], [], ls="", color="grey", marker=_marker(domains, n)) for n in domains]
    figure.legend(
        handles, domains, loc="outside lower center", ncols=min(len(domains), columns + 1)
    )
    return figure


def _marker(domains: list[str], name: str) -> str:
    return MARKERS[domains.index(name) % len(MARKERS)]


def _scatter(axis: Axes, samples: dict[str, Sample], domains: list[str], distance: str) -> None:
    """Each person's images are joined to their centre, so colour is not the only cue."""
    people = [
        (name, sample["features"][sample["identities"] == person].astype(np.float32))
        for name, sample in samples.items()
        for person in list(dict.fromkeys(sample["identities"]))[
            : max(2, TSNE_PEOPLE // len(domains))
        ]
    ]
    if sum(len(images) for _, images in people) < 4:
        return
    features = np.concatenate([images for _, images in people])
    perplexity = min(15, (len(features) - 1) / 3)
    points = TSNE(perplexity=perplexity, metric=distance, random_state=0).fit_transform(features)
    person = np.repeat(range(len(people)), [len(images) for _, images in people])
    centres = np.stack([points[person == index].mean(0) for index in range(len(people))])
    colours = colormaps["viridis"](0.9 * (person * 0.382 % 1))
    lines = list(np.stack([centres[person], points], 1))
    axis.add_collection(LineCollection(lines, colors=colours, lw=0.6, alpha=0.6))
    for name in samples:
        of_domain = np.array([domain == name for domain, _ in people])[person]
        axis.scatter(
            points[of_domain, 0],
            points[of_domain, 1],
            color=colours[of_domain],
            marker=_marker(domains, name),
            s=16,
        )
    axis.set_axis_on()
    axis.set(xticks=[], yticks=[])
    axis.spines[:].set(visible=True, color="#CCCCCC")
