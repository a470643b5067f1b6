"""`lreid-bench compare`."""

import re
from datetime import timedelta
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options
from lreid_plugins.cli.launch import refuse_torchrun
from lreid_plugins.cli.output import show_study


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
@click.option("--strategy", help="Methods with commas between them, such as sft,lwf,aka.")
@click.option("--seeds", callback=_seeds, help="Such as 0,1,2. Default: 0.")
@options.experiment
@click.option(
    "--grid",
    metavar="NAME=A,B,C",
    multiple=True,
    callback=options.assignments,
    help="Values to try. Each method gets its best on held-out people.",
)
@click.option("--trials", type=int, help="Give every row so many trials from its grid.")
@click.option(
    "--sweep",
    metavar="NAME=A,B,C",
    multiple=True,
    callback=options.assignments,
    help="Values to compare. Each gets a row, and all a sensitivity plot.",
)
@click.option("--dry-run", is_flag=True, help="Only list the runs, with their time and disk.")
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
def command(jobs: int | None, dry_run: bool, **arguments: Any) -> None:
    """Run several methods and seeds on the same data, and print the tables."""
    refuse_torchrun("torchrun shares out one run. For a study, use --jobs, --shard or --ray.")
    if dry_run:
        _show_preview(arguments)
        return
    if jobs is None:
        jobs = 0 if arguments["ray"] else 1
    study = lp.compare(**arguments, jobs=jobs)
    show_study(study)
    for problem in study.problems:
        click.echo(f"Error: {problem}", err=True)
    if study.results:
        click.echo(f"For figures: lreid-bench report {study.results[0].folder.parents[1]}")
    if study.problems:
        raise SystemExit(1)


def _show_preview(arguments: dict[str, Any]) -> None:
    from lreid_plugins.reporting.table import Cell, Table
    from lreid_plugins.studies.compare import dry_run

    runs = dry_run(**arguments)
    total = "all", "", sum(run.seconds for run in runs), sum(run.disk_bytes for run in runs)
    rows: list[list[Cell]] = [
        [str(path), state, str(timedelta(seconds=round(seconds))), f"{size / 1e6:,.1f}"]
        for path, state, seconds, size in (*runs, total)
    ]
    note = (
        "Times are for one run after another on this device, without methods' work between "
        "domains. Nothing was written."
    )
    Table("runs", "What is left to do", ["run", "state", "time", "disk (MB)"], rows, [note]).print()
