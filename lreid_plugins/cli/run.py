"""The commands that train."""

import re
from datetime import timedelta
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins._utils.errors import UserError
from lreid_plugins.cli import options
from lreid_plugins.cli.torchrun import torchrun_rank


def _show(result: "lp.Result") -> None:
    from lreid_plugins.reporting.tables import run_tables

    if torchrun_rank():
        return
    for table in run_tables(result):
        table.print()
    click.echo(f"Results: {result.folder / 'results.json'}")


def _refuse_torchrun(advice: str) -> None:
    if torchrun_rank() is not None:
        raise UserError(advice)


def _seeds(ctx: click.Context, param: click.Parameter, given: str | None) -> list[int]:
    try:
        return [int(part) for part in (given or "").split(",") if part.strip()]
    except ValueError as error:
        raise click.BadParameter("write whole numbers with commas, such as 0,1,2.") from error


def _shard(ctx: click.Context, param: click.Parameter, given: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d+)/(\d+)", given or "")
    if given and not match:
        raise click.BadParameter("write I/N, such as 0/4.")
    return (int(match[1]), int(match[2])) if match else None


@click.command()
@click.option("--strategy", help="A method, or several stacked with +, such as lwf+spd.")
@options.experiment
@click.option("--seed", type=int, help="Default: 0. It does not change the splits.")
@click.option("--resume", is_flag=True, help="Go on if the run's folder is already there.")
@click.option(
    "--dry-run", is_flag=True, help="Only check everything, and estimate time and memory."
)
@options.execution
def run(dry_run: bool, **arguments: Any) -> None:
    """Train one method on a sequence of domains (the default command)."""
    if not dry_run:
        _show(lp.run(**arguments, distributed=torchrun_rank() is not None))
        return
    from lreid_plugins.runs import start

    _refuse_torchrun("--dry-run times one process. Start it without torchrun.")
    ignored = ("resume", "max_time", "reuse_edited")
    cost = start.dry_run(**{k: v for k, v in arguments.items() if k not in ignored})
    training, scoring = (
        timedelta(seconds=round(s)) for s in (cost.training_seconds, cost.scoring_seconds)
    )
    click.echo(
        f"The data and settings are usable. Nothing was written.\n"
        f"Expected time: {training + scoring} ({training} for {cost.iterations:,} iterations, "
        f"{scoring} for embedding test images)\n"
        f"Expected memory: {cost.memory_bytes / 1e9:.1f} GB"
    )


@click.command()
@click.option("--strategy", help="Methods with commas between them, such as sft,lwf,aka.")
@click.option("--seeds", callback=_seeds, help="Such as 0,1,2. Default: 0.")
@options.experiment
@click.option(
    "--grid",
    metavar="NAME=A,B,C",
    multiple=True,
    callback=options.assignments,
    help="Values to try. Each method gets its best on the validation stream.",
)
@click.option("--baseline", help="The row that differences are taken from. Default: sft.")
@click.option(
    "--jobs",
    type=click.IntRange(min=0),
    help="Runs at once, sharing the cores, each in its own process (0: in this one). "
    "Default: 1, or with --ray one for each GPU or machine.",
)
@click.option("--ray", metavar="ADDRESS", help="Use a running Ray cluster: auto, or HOST:PORT.")
@click.option(
    "--shard", metavar="I/N", callback=_shard, help="Do only every Nth run, for a job array."
)
@options.execution
def compare(jobs: int | None, **arguments: Any) -> None:
    """Run several methods and seeds on the same data, and print the tables."""
    from lreid_plugins.reporting.tables import study_tables

    _refuse_torchrun("torchrun shares out one run. For a study, use --jobs, --shard or --ray.")
    if jobs is None:
        jobs = 0 if arguments["ray"] else 1
    study = lp.compare(**arguments, jobs=jobs)
    for tables in study_tables(study):
        for table in tables:
            table.print()
    for problem in study.problems:
        click.echo(f"Error: {problem}", err=True)
    if study.results:
        click.echo(f"For figures: lreid-bench report {study.results[0].folder.parents[1]}")
    if study.problems:
        raise SystemExit(1)


@click.command()
@options.run_argument
@options.moved
@options.execution
def resume(**arguments: Any) -> None:
    """Go on with a run after its last finished epoch."""
    _show(lp.resume(**arguments, distributed=torchrun_rank() is not None))


@click.command()
@options.run_argument
@click.option("--domain", "domains", multiple=True, required=True, help="The domain to add.")
@click.option("--output", metavar="DIR", help="Extend a copy there, and leave RUN untouched.")
@options.moved
@options.execution
def extend(**arguments: Any) -> None:
    """Add a domain to a finished run, without the earlier training images."""
    _show(lp.extend(**arguments, distributed=torchrun_rank() is not None))


COMMANDS = [run, compare, resume, extend]
