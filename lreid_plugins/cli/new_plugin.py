"""`new-plugin`: a small installable package with a working method and a passing test."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

import click

from lreid_plugins._utils import UserError, write_bytes
from lreid_plugins.cli import options


@click.command()
@click.argument("name")
@click.option("--output", type=options.any_path, help="The folder to write. Default: NAME.")
def command(name: str, output: Path | None) -> None:
    """Write an installable package with a working method and a passing test."""
    from lreid_plugins.config.settings import SECTIONS
    from lreid_plugins.plugins.registry import Registry

    if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name):
        raise UserError(
            f"{name!r} cannot name a method. Use lower case and hyphens, as in my-method."
        )
    if name in (*SECTIONS, "plugins", *Registry().entries("strategies")):
        raise UserError(f"The name {name!r} is taken. Choose another.")
    folder = output or Path(name)
    if folder.exists():
        raise UserError(f"{folder} already exists and is never overwritten. Choose another name.")
    names = {
        "name": name,
        "module": f"lreid_{name.replace('-', '_')}",
        "method": re.sub(r"[_-]", "", name.title()) + "Plugin",
    }
    for template in (files(__package__) / "plugin_template").iterdir():
        file = template.name.removesuffix(".in").replace("module", names["module"])
        write_bytes(folder / file, Template(template.read_text()).substitute(names).encode())
    click.echo(f"Wrote {folder}. Next:")
    click.echo(
        f"  pytest {folder}\n  pip install -e {folder.absolute()}\n  lreid-bench --strategy {name}"
    )
