"""`lreid-bench list`."""

import json
from typing import Any

import click

from lreid_plugins._utils import unknown
from lreid_plugins.cli import options
from lreid_plugins.cli.output import as_text, summary_line


def _settings() -> list[dict[str, Any]]:
    from lreid_plugins.config.settings import Settings, declared

    return [
        {"name": name, "default": default, "description": field.description or ""}
        for (name, field), default in zip(
            declared().items(), Settings().dotted().values(), strict=True
        )
    ]


@click.command()
@click.argument("kind", required=False)
@options.as_json
@options.plugins
def command(kind: str | None, as_json: bool, plugins: tuple[str, ...]) -> None:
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
            {"name": name, "origin": entry.origin, "description": summary_line(entry.value)}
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
            aside = entry.get("origin") or f"default: {as_text(entry['default'])}"
            click.echo(f"  {entry['name']:{width}}  {entry['description']} [{aside}]")
