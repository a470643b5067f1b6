"""`lreid-bench describe`."""

from collections.abc import Iterator
from typing import Any

import click

from lreid_plugins._utils import unknown
from lreid_plugins.cli import options
from lreid_plugins.cli.output import as_text, summary_line

SOURCE_OF_DEFAULT = {True: "published", False: "this project's choice", None: ""}


def _strategy_details(method: Any) -> Iterator[str]:
    from lreid_plugins.config.options import describe_options

    if method.paper:
        yield f"Paper: {method.paper}"
    yield f"Stores images: {'yes' if method.stores_images else 'no'}"
    found = describe_options(method)
    yield "Options:" if found else "Options: none"
    for option in found:
        source = SOURCE_OF_DEFAULT[option.published]
        line = f"  {method.name}.{option.name} = {as_text(option.default)}"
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
        from lreid_plugins.config.layers import build_settings, flatten

        whole = flatten(
            build_settings(value.settings).model_dump(mode="json", exclude_unset=kind != "recipes")
        )
        yield from (f"  {name} = {as_text(setting)}" for name, setting in whole.items())


@click.command()
@click.argument("name")
@options.plugins
def command(name: str, plugins: tuple[str, ...]) -> None:
    """Show everything that has this name, with its options and defaults."""
    from lreid_plugins.plugins.registry import KINDS, Registry

    registry = Registry(plugins)
    everything = [(kind, *item) for kind in KINDS for item in registry.entries(kind).items()]
    matches = [match for match in everything if match[1].lower() == name.lower()]
    if not matches:
        raise unknown("name", name, {match[1] for match in everything})
    for kind, found, entry in matches:
        click.echo(f"{KINDS[kind]} {found} [{entry.origin}]")
        for line in (summary_line(entry.value), *_details(kind, entry.value), ""):
            click.echo(f"  {line}".rstrip())
