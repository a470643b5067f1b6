"""The commands that show what can be named."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import click

from lreid_plugins._utils.errors import unknown
from lreid_plugins.cli import options

SOURCE_OF_DEFAULT = {True: "published", False: "this project's choice", None: ""}


def _summary(value: Any) -> str:
    if not isinstance(value, type):
        return value.description
    docstring = inspect.cleandoc(vars(value).get("__doc__") or "")
    # A dataclass without a docstring gets its signature as one.
    return "" if docstring.startswith(f"{value.__name__}(") else docstring.partition("\n")[0]


def _text(value: Any) -> str:
    return (
        "none"
        if value is None
        else value
        if isinstance(value, str)
        else json.dumps(value, default=str)
    )


def _settings() -> list[dict[str, Any]]:
    from lreid_plugins.config.settings import Settings, descriptions

    defaults = Settings().model_dump(mode="json")
    return [
        {
            "name": name,
            "default": defaults[name.split(".")[0]][name.split(".")[1]],
            "description": text,
        }
        for name, text in descriptions().items()
    ]


@click.command("list")
@click.argument("kind", required=False)
@options.as_json
@options.plugins
def list_(kind: str | None, as_json: bool, plugins: tuple[str, ...]) -> None:
    """List strategies, datasets, backbones, benchmarks, recipes, metrics or settings."""
    from lreid_plugins.plugins.registry import KINDS, Registry

    registry, kinds = Registry(plugins), list(KINDS)
    if kind:
        known = [*KINDS, "settings"]
        singular = {"strategy": "strategies"} | {name[:-1]: name for name in known}
        kinds = [singular.get(kind.lower(), kind.lower())]
        if kinds[0] not in known:
            raise unknown("kind", kind, known)
    listed = {
        each: _settings()
        if each == "settings"
        else [
            {"name": name, "origin": entry.origin, "description": _summary(entry.value)}
            for name, entry in registry.entries(each).items()
        ]
        for each in kinds
    }
    if as_json:
        click.echo(json.dumps(listed, indent=1))
        return
    for each, entries in listed.items():
        click.echo(f"{each}:")
        width = max(len(entry["name"]) for entry in entries)
        for entry in entries:
            aside = entry.get("origin") or f"default: {_text(entry['default'])}"
            click.echo(f"  {entry['name']:{width}}  {entry['description']} [{aside}]")


def _strategy_details(method: Any) -> Iterator[str]:
    from lreid_plugins.config.options import describe_options

    if method.paper:
        yield f"Paper: {method.paper}"
    yield f"Stores images: {'yes' if method.stores_images else 'no'}"
    found = describe_options(method)
    yield "Options:" if found else "Options: none"
    for option in found:
        source = SOURCE_OF_DEFAULT[option.published]
        line = f"  {method.name}.{option.name} = {_text(option.default)}"
        line += f" ({source})" if source else ""
        yield f"{line}: {option.help}" if option.help else line


def _details(kind: str, value: Any) -> Iterator[str]:
    if kind == "strategies":
        yield from _strategy_details(value)
    if kind == "benchmarks":
        for role, members in (("Seen", value.seen), ("Unseen", value.unseen)):
            yield f"{role}: {', '.join(getattr(m, 'name', m) for m in members) or 'none'}"
        yield f"Default recipe: {value.recipe}"
    if kind == "backbones":
        yield f"ImageNet weights: {value.imagenet or 'none known'}"
    if kind in ("benchmarks", "recipes"):
        from lreid_plugins.config.settings import build_settings, flatten

        whole = flatten(
            build_settings(value.settings).model_dump(mode="json", exclude_unset=kind != "recipes")
        )
        yield from (f"  {name} = {_text(setting)}" for name, setting in whole.items())


@click.command()
@click.argument("name")
@options.plugins
def describe(name: str, plugins: tuple[str, ...]) -> None:
    """Show everything that has this name, with its options and defaults."""
    from lreid_plugins.plugins.registry import KINDS, Registry

    registry = Registry(plugins)
    everything = [(kind, *item) for kind in KINDS for item in registry.entries(kind).items()]
    matches = [match for match in everything if match[1].lower() == name.lower()]
    if not matches:
        raise unknown("name", name, {match[1] for match in everything})
    for kind, found, entry in matches:
        click.echo(f"{KINDS[kind]} {found} [{entry.origin}]")
        for line in (_summary(entry.value), *_details(kind, entry.value), ""):
            click.echo(f"  {line}".rstrip())


COMMANDS = [list_, describe]
