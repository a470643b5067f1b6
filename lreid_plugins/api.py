"""The factories for hand-written training loops, and the report."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from avalanche.benchmarks import CLScenario
from torch import nn

from lreid_plugins._utils import PathLike, expanded, refuse
from lreid_plugins.config.layers import build_settings, over_recipe
from lreid_plugins.config.recipes import DEFAULT_RECIPE
from lreid_plugins.data.domain import Domain, check_clothes_rule
from lreid_plugins.data.seen import kept_apart
from lreid_plugins.data.selection import select_training
from lreid_plugins.data.sources import DomainLike, DomainLoader, find_data_root
from lreid_plugins.models.factory import find_backbone
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.models.torchreid_backbones import as_backbone
from lreid_plugins.plugins.registry import PluginLike, Registry
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.reporting.study import load_study
from lreid_plugins.runs.origin import starting_model
from lreid_plugins.runs.plan import named_method
from lreid_plugins.training.plugin import StrategyPlugin
from lreid_plugins.training.streams import build_scenario


def list_names(kind: str) -> list[str]:
    """The registered names of one `kind`.

    The kinds are strategies, datasets, backbones, benchmarks, recipes and metrics.
    """
    return list(Registry().entries(kind))


def create_strategy(name: str, /, **options: Any) -> StrategyPlugin:
    """The registered method `name`, with its `options` checked."""
    return named_method(name, options)


def create_model(
    backbone: str | nn.Module | None = None,
    *,
    recipe: str = DEFAULT_RECIPE,
    seed: int = 0,
    image_size: str | tuple[int, int] | None = None,
    plugins: Sequence[PluginLike] = (),
    **settings: Any,
) -> ReIDModel:
    """A model without heads, which grow in training.

    Args:
        backbone: a registered name, timm/NAME, a model of torchreid's, or your module from
            images to a map or vector.
            A name starts from ImageNet weights unless `weights` says otherwise; a module stays as
            it is. Default: the recipe's.
        recipe: the name of the recipe whose network is built.
        seed: of the random weights.
        image_size: such as "256x128". A ViT is built for it, and any backbone is tried on it.
        plugins: plugin files that register backbones or recipes.
        settings: those of `model.*`, over the recipe's.
    """
    registry = Registry(plugins)
    base = registry.get("recipes", recipe).settings
    size = {"data.image_size": image_size} if image_size else {}
    if isinstance(backbone, nn.Module):
        spec = BackboneSpec(type(backbone).__name__, "", partial(as_backbone, backbone))
        chosen = build_settings(base, size, {"model": {"weights": "none", **settings}})
    else:
        named = {"backbone": backbone} if backbone else {}
        chosen = build_settings(over_recipe(base, size, {"model": named | settings}))
        spec = find_backbone(registry, chosen.model)
    model = starting_model(spec, chosen, seed)
    if not isinstance(backbone, nn.Module):
        model.built_with = chosen.model.model_copy(update={"backbone": spec.name})
    return model


def load_domain(source: DomainLike, data_root: PathLike | None = None, **settings: Any) -> Domain:
    """One domain, as `--domain` reads it.

    Args:
        source: a data set's name, a folder or a manifest, optionally as NAME=PATH.
        data_root: where the named data sets are. Default: LREID_DATA_ROOT.
        settings: those of `data.*`.
    """
    chosen = build_settings({"data": settings}).data
    return DomainLoader(Registry(), find_data_root(data_root), chosen).load(source)


def make_benchmark(
    domains: Sequence[DomainLike],
    unseen: Sequence[DomainLike] = (),
    *,
    data_root: PathLike | None = None,
    first_label: int = 0,
    **settings: Any,
) -> CLScenario:
    """An Avalanche scenario with train, test, unseen and validation streams.

    Args:
        domains: in training order: `Domain` objects, or anything that `load_domain` takes.
        unseen: domains that are only tested.
        data_root: where the named data sets are. Default: LREID_DATA_ROOT.
        first_label: to go on with a trained model, its `num_identities`.
        settings: those of `data.*`.
    """
    chosen = build_settings({"data": settings}).data
    loader = DomainLoader(Registry(), find_data_root(data_root), chosen)
    seen, others, _ = loader.load_all(domains, unseen)
    check_clothes_rule([*seen, *others], chosen)
    seen, others = kept_apart([select_training(d, chosen) for d in seen], others, chosen)
    return build_scenario(seen, others, chosen, first_label)


def create_benchmark(name: str, data_root: PathLike | None = None, **settings: Any) -> CLScenario:
    """A registered benchmark as an Avalanche scenario, at its default recipe's image size.

    Args:
        name: see `list_names("benchmarks")`.
        data_root: where its data sets are. Default: LREID_DATA_ROOT.
        settings: those of `data.*`.
    """
    registry = Registry()
    spec = registry.get("benchmarks", name)
    recipe = registry.get("recipes", spec.recipe)
    chosen = build_settings(recipe.settings, spec.settings, {"data": settings}).data
    return make_benchmark(spec.seen, spec.unseen, data_root=data_root, **chosen.model_dump())


def report(
    *runs: PathLike,
    output: PathLike | None = None,
    baseline: str | None = None,
    published: bool = False,
    published_rows: PathLike | None = None,
    highlight: str | Sequence[str] = (),
    pictures: bool = False,
    rows: Mapping[str, Any] | PathLike | None = None,
    column: bool = False,
    data_root: PathLike | None = None,
    plugins: Sequence[PluginLike] = (),
) -> Path:
    """Write report.html, figures/ and tables/, and return the page's path.

    Args:
        runs: runs, studies' folders, or folders of runs.
        output: the folder to write into. Default: the one that holds the runs.
        baseline: the label of the row that differences are taken from. Default: sft.
        published: add the published rows of the standard orders.
        published_rows: a CSV file with further published rows. It turns `published` on.
        highlight: the rows to draw in colour, as a list or joined by commas. Default: all of up to
            eight, and among more the best and the baseline.
        pictures: add ranked matches, worst queries and activation maps. They need the data, and
            put photographs into the page.
        rows: each row's new name by its label, in order, and perhaps under headings:
            `{"Ours": {"keel": "Keel"}}`, or a TOML file of that shape.
        column: size the figures for one column of a paper.
        data_root: where the named data sets are now, for `pictures`.
        plugins: the plugin files or classes that the runs' networks need, for `pictures`.
    """
    # Slow to import, with their plots.
    from lreid_plugins.reporting.page import common_folder, write_report
    from lreid_plugins.reporting.pictures import Pictures

    study = load_study(*runs)
    if not study.results:
        refuse("There is no finished run to report:", study.problems or ["No folder was named."])
    if isinstance(highlight, str):
        highlight = [label.strip() for label in highlight.split(",") if label.strip()]
    return write_report(
        study.laid_out(rows).with_published(published, published_rows),
        expanded(output) if output else common_folder(runs),
        baseline,
        highlight,
        column,
        Pictures(data_root, plugins) if pictures else None,
    )
