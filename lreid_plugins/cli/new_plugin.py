"""`new-plugin`: a small installable package with a working method and a passing test."""

import re
from pathlib import Path
from string import Template

import click

from lreid_plugins._utils.errors import UserError
from lreid_plugins._utils.files import write_bytes

FILES = {
    "pyproject.toml": """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "lreid-$name"
version = "0.1.0"
dependencies = ["lreid-plugins"]

[project.entry-points.lreid_plugins]
$name = "$module"

[tool.hatch.build.targets.wheel]
only-include = ["$module.py"]
""",
    "$module.py": '''\
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import mse_loss

from lreid_plugins import StrategyPlugin, TrainStep, hookimpl, option


@dataclass(eq=False)
class $method(StrategyPlugin):
    """Keep embeddings near those of the previous step's model."""

    name = "$name"
    idle_on_first_domain = True

    weight: float = option(1.0, "of the anchor loss", ge=0)

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        if step.teacher is None:
            return {}
        return {"anchor": self.weight * mse_loss(step.output.embedding, step.teacher.embedding)}


@hookimpl
def lreid_strategies() -> list[type[StrategyPlugin]]:
    return [$method]
''',
    "test_$module.py": """\
from $module import $method

from lreid_plugins.testing import check_strategy


def test_the_method_is_sound():
    check_strategy($method())
""",
}


@click.command()
@click.argument("name")
@click.option(
    "--output", type=click.Path(path_type=Path), help="The folder to write. Default: NAME."
)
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
    for file, content in FILES.items():
        write_bytes(
            folder / Template(file).substitute(names), Template(content).substitute(names).encode()
        )
    click.echo(f"Wrote {folder}. Next:")
    click.echo(
        f"  pytest {folder}\n  pip install -e {folder.absolute()}\n  lreid-bench --strategy {name}"
    )
