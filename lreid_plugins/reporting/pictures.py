"""The figures of a report that show people. They need the data, and are made only on request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure
from PIL.Image import Image

from lreid_plugins._utils import PathLike
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.images import read_image
from lreid_plugins.inference.activation import activation_map
from lreid_plugins.inference.embedder import Embedder
from lreid_plugins.inference.ranking import Rankings, random_queries
from lreid_plugins.inference.test_sets import find_domain
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.reporting.matches import contact_sheet
from lreid_plugins.reporting.section import Drawn, Section
from lreid_plugins.reporting.study import Group
from lreid_plugins.store.folder import RunFolder

RANDOM_QUERIES, WORST_QUERIES, MAPPED_IMAGES = 5, 3, 6
TITLE_LETTERS = 12


@dataclass(frozen=True)
class Pictures:
    data_root: PathLike | None
    plugins: Sequence[PluginLike]

    def draw(self, section: Section) -> Iterator[Drawn]:
        """Of each highlighted row's lowest seed."""
        first = section.groups[0].first
        name = first.unseen[0] if first.unseen else first.seen[-1]
        rankings = {g.label: self._rankings(g, name) for g in pictured(section)}
        for number, group in enumerate(section.highlighted, start=1):
            ranked = rankings[group.label]
            rows = [ranked.row(place) for place in random_queries(ranked.domain, RANDOM_QUERIES)]
            yield Drawn(
                f"matches-{number}",
                f"Ranked matches of {group.label} on {name}",
                f"Seed {group.first.seed}, last step. The queries were drawn at random, without "
                "regard to their results, and are the same for every method. Each has its AP "
                "above it.",
                contact_sheet(rows),
            )
            others = [
                other for other in (section.baseline, *section.highlighted) if other is not group
            ]
            compared = {each.label: rankings[each.label] for each in (group, *others[:1])}
            yield Drawn(
                f"worst-{number}",
                f"The worst queries of {group.label} on {name}",
                f"The {WORST_QUERIES} people with its lowest AP, as ranked by "
                f"{' and then by '.join(compared)}. They were chosen for failing {group.label}, so "
                "any other method tends to look better on them.",
                _worst_queries(compared),
            )
            yield Drawn(
                f"maps-{number}",
                f"Activation maps of {group.label}, by step",
                "Random queries of the first domain that has any. Red is where covering the image "
                "moves the test feature most. Each map is scaled to its own peak.",
                self._maps(group),
            )

    def _model(self, group: Group, step: int | None = None) -> Embedder:
        return Embedder(group.first.folder, step, plugins=self.plugins)

    def _rankings(self, group: Group, name: str) -> Rankings:
        model = self._model(group)
        return Rankings(model, find_domain(model, name, self.data_root))

    def _maps(self, group: Group) -> Figure:
        facts = group.first.setup_record.domains
        tested = next(name for name in facts if facts[name].counts["query"]["images"])
        images = _some_queries(find_domain(self._model(group), tested, self.data_root))
        steps = RunFolder(group.first.folder).saved_steps()
        figure = Figure(
            (max(4.5, 0.9 * len(images) + 0.5), 1.7 * len(steps) + 0.4), layout="constrained"
        )
        for axes, step in zip(
            figure.subplots(len(steps), len(images), squeeze=False), steps, strict=True
        ):
            model = self._model(group, step)
            for axis, image in zip(axes, images, strict=True):
                place = {"extent": (0, 1, 0, 2)}
                axis.imshow(image, **place)
                heat = activation_map(model, image).numpy()
                axis.imshow(heat, cmap="turbo", vmin=0, alpha=0.5, interpolation="bicubic", **place)
                axis.set(xticks=[], yticks=[])
                axis.spines[:].set_visible(False)
            axes[0].set_ylabel(f"step {step}" if step else "untrained")
        return figure


def pictured(section: Section) -> list[Group]:
    """The rows whose rankings are shown."""
    return list({group.label: group for group in (*section.highlighted, section.baseline)}.values())


def _some_queries(domain: Domain) -> list[Image]:
    places = random_queries(domain, MAPPED_IMAGES)
    return [read_image(domain, domain.query[place].path) for place in places]


def _worst_queries(compared: dict[str, Rankings]) -> Figure:
    """Of the first of the rankings, each followed by the others' of the same query."""
    failing = next(iter(compared.values()))
    rows = [
        rankings.row(place, label[:TITLE_LETTERS])
        for place in failing.worst_queries(WORST_QUERIES)
        for label, rankings in compared.items()
    ]
    return contact_sheet(rows)
