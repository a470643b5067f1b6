"""`lreid-bench extend`."""

from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options
from lreid_plugins.cli.launch import torchrun_rank
from lreid_plugins.cli.output import show_result


@click.command()
@options.run_argument
@click.option(
    "--domain",
    "domains",
    multiple=True,
    required=True,
    help="The domain to add, or new data for a site, as NAME=PATH.",
)
@click.option("--output", metavar="DIR", help="Extend a copy there, and leave RUN untouched.")
@click.option("--step", type=int, help="Branch from this step's model, into --output.")
@click.option(
    "--discard-unfinished",
    is_flag=True,
    help="Drop the steps that an unfinished extension has already learned.",
)
@options.settings
@options.moved
@options.execution
def command(**arguments: Any) -> None:
    """Add a domain to a finished run, without the earlier training images."""
    show_result(lp.extend(**arguments, distributed=torchrun_rank() is not None))
