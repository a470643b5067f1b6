"""What a recipe is. The built-in ones are in recipes.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from lreid_plugins.config.layers import flatten


@dataclass(frozen=True)
class Recipe:
    """A network, sampler, optimiser and schedule, as dotted settings."""

    name: str
    description: str
    settings: Mapping[str, Any]


_TABLES = tomllib.loads((files(__package__) / "recipes.toml").read_text("utf-8"))
RECIPES = {name: Recipe(name, t.pop("description"), flatten(t)) for name, t in _TABLES.items()}
DEFAULT_RECIPE = "compact"
