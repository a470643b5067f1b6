"""Flags that several commands share."""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from lreid_plugins._utils import expanded

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def assignments(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any]:
    from lreid_plugins.config.layers import parse_assignment

    return dict(map(parse_assignment, given))


def _seconds(ctx: click.Context, param: click.Parameter, given: str | None) -> float | None:
    if given is None:
        return None
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhd]?)", given.strip().lower()):
        return float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2], 1)
    if match := re.fullmatch(r"(\d+):(\d\d):(\d\d)", given):
        return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3])
    raise click.BadParameter("write seconds, or a time such as 90m, 4h or 03:50:00.")


class _UserPath(click.Path):
    """A shell leaves the ~ in --flag=~/x as it is."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(expanded(value), param, ctx)


any_path = _UserPath(path_type=Path)
new_file = _UserPath(dir_okay=False, path_type=Path)
run_argument = click.argument("run", type=click.Path())
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace an output file that exists.")
device = click.option("--device", help="auto (the default), cpu, cuda or cuda:N.")
data_root = click.option(
    "--data-root", metavar="DIR", help="Where the data sets are. Default: LREID_DATA_ROOT."
)
plugins = click.option(
    "--plugin", "plugins", metavar="FILE", multiple=True, help="Load a plugin's Python file."
)
settings = click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=assignments,
    help="Change a setting, or a method's option as in aka.vertices=32.",
)
moved = click.option(
    "--moved", metavar="NAME=PATH", multiple=True, help="Where an own domain of the run is now."
)
reuse_edited = click.option(
    "--reuse-edited", is_flag=True, help="Go on with the work of a plugin that was edited since."
)
model = together(
    click.argument("run", metavar="MODEL", type=click.Path()),
    click.option("--step", type=int, help="Which step's model; 0 is untrained. Default: the last."),
    plugins,
    reuse_edited,
)
engine = together(
    device,
    click.option("--engine", help="torch, bf16 or, on a CPU, onnx or onnx-int8 (ONNX Runtime)."),
    click.option("--calibration", metavar="DIR", help="For onnx-int8: crops like those to come."),
)
execution = together(
    data_root,
    device,
    plugins,
    click.option(
        "--logger",
        "loggers",
        multiple=True,
        help="wandb, mlflow, text, interactive, or an Avalanche logger as MODULE:NAME.",
    ),
    click.option(
        "--max-time",
        metavar="TIME",
        callback=_seconds,
        help="Stop at the first checkpoint after this long, such as 90m or 4h.",
    ),
    reuse_edited,
)


def _engine_as_a_setting(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def with_the_setting(engine: str | None, settings: dict[str, Any], **arguments: Any) -> None:
        command(settings=settings | ({"eval.engine": engine} if engine else {}), **arguments)

    return with_the_setting


experiment = together(
    _engine_as_a_setting,
    click.option("--benchmark", help="A named sequence of domains. Default: demo."),
    click.option(
        "--domain",
        "domains",
        multiple=True,
        metavar="DOMAIN",
        help="A data set's name, a folder or a CSV manifest, optionally as NAME=PATH. "
        "Repeat it in training order.",
    ),
    click.option("--unseen", multiple=True, metavar="DOMAIN", help="A domain that is only tested."),
    click.option("--recipe", help="Default: the benchmark's, or compact with --domain."),
    click.option("--config", metavar="FILE", help="A TOML file. Flags win over it."),
    settings,
    click.option("--engine", help="For scoring and scatter's pass: torch or, on a CPU, onnx."),
    click.option("--output", metavar="DIR", help="The folder to write. Default: under runs/."),
)


def warn_about_repeats(command: Any, words: Sequence[str]) -> None:
    """click keeps the last value of a flag that is given twice, and says nothing."""
    takers = {
        f: p
        for p in command.params
        if isinstance(p, click.Option) and not p.is_flag
        for f in p.opts
    }
    given: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        if flag not in takers:
            continue
        value = value if equals else next(remaining, "")
        if takers[flag].callback is assignments:
            flag = f"{flag} {value.partition('=')[0].strip()}"
        elif takers[flag].multiple:
            continue
        if given.setdefault(flag, value) != value:
            click.echo(
                f"Warning: {flag} is given twice: {value} is used, and {given[flag]} dropped.",
                err=True,
            )
        given[flag] = value
