"""The factories for hand-written training loops."""

from collections.abc import Sequence
from typing import Any

from avalanche.benchmarks import CLScenario
from torch import nn

from lreid_plugins._utils.errors import UserError
from lreid_plugins._utils.files import PathLike
from lreid_plugins.config.options import instantiate
from lreid_plugins.config.settings import build_settings, over_recipe
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.streams import build_scenario
from lreid_plugins.data.sources import DomainLike, DomainLoader, find_data_root
from lreid_plugins.data.splitting import select_training
from lreid_plugins.models.factory import build_model
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.training.plugin import StrategyPlugin


def list_names(kind: str) -> list[str]:
    """The registered strategies, datasets, backbones, benchmarks, recipes or metrics."""
    return list(Registry().entries(kind))


def create_strategy(name: str, /, **options: Any) -> StrategyPlugin:
    """A registered method, with its options checked."""
    if "+" in name:
        raise UserError(
            f"{name!r} is a stack of several methods. Create or check each by its own name, and "
            "give a trainer all of them as plugins=[...]."
        )
    return instantiate(Registry().get("strategies", name), options)


def create_model(
    backbone: str | nn.Module | None = None,
    *,
    recipe: str | None = None,
    seed: int = 0,
    image_size: str | tuple[int, int] | None = None,
    **settings: Any,
) -> ReIDModel:
    """A model on a registered backbone, or on your module from images to a map or vector.

    `settings` are those of `model.*`, over the recipe's if one is named. A named backbone starts
    from ImageNet weights unless `weights` says otherwise; your own module stays as it is. It is
    tried once on a blank image of `image_size`, to find the width of its features.
    """
    registry = Registry()
    base = registry.get("recipes", recipe).settings if recipe else {}
    size = {"data.image_size": image_size} if image_size else {}
    if isinstance(backbone, nn.Module):
        spec = BackboneSpec(type(backbone).__name__, "", lambda: backbone)
        chosen = build_settings(base, size, {"model": {"weights": "none", **settings}})
    else:
        named = {"backbone": backbone} if backbone else {}
        chosen = build_settings(over_recipe(base, size, {"model": named | settings}))
        spec = registry.get("backbones", chosen.model.backbone)
    return build_model(spec, chosen, seed)


def load_domain(source: DomainLike, data_root: PathLike | None = None, **settings: Any) -> Domain:
    """A data set's name, a folder or a manifest, as `--domain` takes it. Settings: `data.*`."""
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

    `settings` are those of `data.*`. To go on with a trained model, pass its `num_identities` as
    `first_label`.
    """
    chosen = build_settings({"data": settings}).data
    loader = DomainLoader(Registry(), find_data_root(data_root), chosen)
    seen, others, _ = loader.load_all(domains, unseen)
    return build_scenario([select_training(d, chosen) for d in seen], others, chosen, first_label)


def create_benchmark(name: str, data_root: PathLike | None = None, **settings: Any) -> CLScenario:
    """A registered benchmark, at its default recipe's image size. Settings: `data.*`."""
    registry = Registry()
    spec = registry.get("benchmarks", name)
    recipe = registry.get("recipes", spec.recipe)
    chosen = build_settings(recipe.settings, spec.settings, {"data": settings}).data
    return make_benchmark(spec.seen, spec.unseen, data_root=data_root, **chosen.model_dump())
