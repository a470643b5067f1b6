"""`lreid-bench run`."""

from datetime import timedelta
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options
from lreid_plugins.cli.launch import refuse_torchrun, torchrun_rank
from lreid_plugins.cli.output import show_result


@click.command()
@click.option("--strategy", help="A method, or several stacked with +, such as lwf+spd.")
@options.experiment
@click.option("--seed", type=int, help="Default: 0. It does not change the splits.")
@click.option("--resume", is_flag=True, help="Go on if the run's folder is already there.")
@click.option(
    "--dry-run", is_flag=True, help="Only check everything, and estimate time and memory."
)
@options.execution
def command(dry_run: bool, **arguments: Any) -> None:
    """Train one method on a sequence of domains (the default command)."""
    if not dry_run:
        show_result(lp.run(**arguments, distributed=torchrun_rank() is not None))
        return
    from lreid_plugins.runs import start

    refuse_torchrun("--dry-run times one process. Start it without torchrun.")
    cost = start.dry_run(**arguments)
    training, scoring = (
        timedelta(seconds=round(s)) for s in (cost.training_seconds, cost.scoring_seconds)
    )
    click.echo(
        f"The data and settings are usable. Nothing was written.\n"
        f"Expected time: {training + scoring} ({training} for {cost.iterations:,} iterations, "
        f"{scoring} for embedding test images)\n"
        f"Expected memory: {cost.memory_bytes / 1e9:.1f} GB"
    )
