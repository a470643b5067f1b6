"""`lreid-bench report`."""

from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options
from lreid_plugins.cli.output import show_study


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--output", metavar="DIR", help="Default: the folder that holds the runs.")
@click.option("--baseline", help="The row that differences are taken from. Default: sft.")
@click.option("--published", is_flag=True, help="Add the published rows of the standard orders.")
@click.option("--published-rows", metavar="FILE", help="A CSV file with further published rows.")
@click.option(
    "--highlight", metavar="A,B", default="", help="The rows to draw in colour. Default: the best."
)
@click.option(
    "--pictures",
    is_flag=True,
    help="Add ranked matches, worst queries and activation maps. They show people.",
)
@click.option("--rows", metavar="FILE", help='TOML that renames, orders and groups: sft = "SFT".')
@click.option("--column", is_flag=True, help="Size the figures for one column of a paper.")
@options.data_root
@options.plugins
def command(runs: tuple[str, ...], **arguments: Any) -> None:
    """Write one HTML page, with its figures and tables, for runs or a study."""
    page = lp.report(*runs, **arguments)
    study = lp.load_study(*runs).laid_out(arguments["rows"])
    study = study.with_published(arguments["published"], arguments["published_rows"])
    show_study(study, arguments["baseline"])
    for problem in study.problems:
        click.echo(f"Warning: partial report. {problem}", err=True)
    click.echo(f"Report: {page}")
