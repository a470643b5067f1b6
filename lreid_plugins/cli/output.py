"""What several commands print."""

import inspect
import json
from itertools import chain
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli.launch import torchrun_rank


def show_result(result: "lp.Result") -> None:
    from lreid_plugins.reporting.run_tables import run_tables

    if torchrun_rank():
        return
    for table in run_tables(result):
        table.print()
    click.echo(f"Results: {result.folder / 'results.json'}")


def summary_line(value: Any) -> str:
    if not isinstance(value, type):
        return value.description
    docstring = inspect.cleandoc(vars(value).get("__doc__") or "")
    # A dataclass without a docstring gets its signature as one.
    return "" if docstring.startswith(f"{value.__name__}(") else docstring.partition("\n")[0]


def as_text(value: Any) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def show_study(study: "lp.Study", baseline: str | None = None) -> None:
    from lreid_plugins.reporting.main_table import main_table
    from lreid_plugins.reporting.tables import study_tables

    for table in chain.from_iterable(study_tables(study, baseline)):
        table.print()
    if main := main_table(study):
        main.plain("main").print()
