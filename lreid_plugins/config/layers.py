"""From layers of nested or dotted names to validated settings."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from lreid_plugins._utils import UserError, refuse, unknown
from lreid_plugins.config.settings import ModelSettings, Settings, declared, lower


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted names. The names of sections and settings ignore letter case."""

    def items() -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            parts = f"{prefix}{key}".strip().split(".", 2)
            name = ".".join([part.lower() for part in parts[:2]] + parts[2:])
            if isinstance(value, Mapping):
                yield from flatten(value, f"{name}.").items()
            else:
                yield name, value

    return dict(items())


def merge(*layers: Mapping[str, Any] | None) -> dict[str, Any]:
    """Dotted settings in which later layers win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        flat = flatten(layer or {})
        for name in ("epochs", "steps_per_epoch"):
            if f"train.{name}" in flat:
                merged.pop(f"train.first_{name}", None)
        merged.update(flat)
    return merged


def over_recipe(recipe: Mapping[str, Any], *layers: Mapping[str, Any] | None) -> dict[str, Any]:
    """As `merge`, but the recipe's weights stay behind with its backbone."""
    of_recipe, asked = flatten(recipe), merge(*layers)
    backbone = of_recipe.get("model.backbone", ModelSettings().backbone)
    changed = lower(asked.get("model.backbone", backbone)) != backbone
    if changed and lower(of_recipe.get("model.weights")) != "none":
        of_recipe.pop("model.weights", None)
    return merge(of_recipe, *layers)


def stated_groups(*layers: Mapping[str, Any] | Iterable[str]) -> list[str]:
    """The methods that these settings, or names of settings, give a group of their own."""
    names = (
        name
        for layer in layers
        for name in (flatten(layer) if isinstance(layer, Mapping) else layer)
    )
    groups = (name.split(".")[2] for name in names if name.startswith("train.groups."))
    return list(dict.fromkeys(groups))


def parse_assignment(text: str) -> tuple[str, Any]:
    """`name=value` as typed after --set. Lists and tables are TOML; the rest stays text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not name:
        raise UserError(f"--set {text!r}: write NAME=VALUE, such as train.epochs=10.")
    if not value.startswith(("[", "{", '"')):
        return name, value
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"--set {text!r}: the value is not valid TOML ({error}).") from error


def explain(error: ValidationError, prefix: str = "") -> list[str]:
    """One line for each value that pydantic refused."""
    lines = []
    for item in error.errors():
        name = prefix + ".".join(part for part in item["loc"] if isinstance(part, str))
        value = "" if isinstance(item["input"], Mapping) else f" = {item['input']!r}"
        lines.append(f"{name}{value}: {item['msg'].removeprefix('Value error, ')}")
    return lines


def build_settings(*layers: Mapping[str, Any] | None) -> Settings:
    """Validated settings from layers of nested or dotted names."""
    known = declared()
    tree: dict[str, Any] = {}
    problems = []
    for name, value in merge(*layers).items():
        *parents, leaf = parts = name.split(".")
        if ".".join(parts[:2]) not in known:
            problems.append(str(unknown("setting", name, known)))
            continue
        node = tree
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[leaf] = value
    try:
        settings = Settings.model_validate(tree)
    except ValidationError as error:
        problems += explain(error)
    refuse("Some settings are not valid (`lreid-bench list settings` shows them all):", problems)
    return settings
