"""`lreid-bench purge`."""

from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options


@click.command()
@options.run_argument
@click.option("--domain", "domains", multiple=True, help="A site, with all its visits.")
@click.option("--visit", "visits", multiple=True, help="One visit, without the later ones.")
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
@options.plugins
def command(run: str, dry_run: bool, **arguments: Any) -> None:
    """Remove what a run or a study holds of a site's people."""
    purged = lp.purge(run, dry_run=dry_run, **arguments)
    verb = "Would remove" if dry_run else "Removed"
    ending = ["Nothing was changed."] if dry_run else []
    click.echo(
        "\n".join([*(f"{verb} {path}" for path in purged.files), *purged.consequences, *ending])
    )
