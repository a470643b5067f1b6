"""`lreid-bench resume`."""

from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options
from lreid_plugins.cli.launch import torchrun_rank
from lreid_plugins.cli.output import show_result


@click.command()
@options.run_argument
@options.settings
@options.moved
@options.execution
def command(**arguments: Any) -> None:
    """Go on with a run after its last finished epoch."""
    show_result(lp.resume(**arguments, distributed=torchrun_rank() is not None))
