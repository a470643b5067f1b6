"""`lreid-bench purge`."""

import click

import lreid_plugins as lp
from lreid_plugins.cli import options


@click.command()
@options.run_argument
@click.option(
    "--domain", "domains", multiple=True, required=True, help="A domain's name. It may be repeated."
)
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
@options.plugins
def command(run: str, domains: tuple[str, ...], dry_run: bool, plugins: tuple[str, ...]) -> None:
    """Remove what a run or a study holds of a site's people."""
    purged = lp.purge(run, domains, dry_run, plugins)
    verb = "Would remove" if dry_run else "Removed"
    ending = ["Nothing was changed."] if dry_run else []
    click.echo(
        "\n".join([*(f"{verb} {path}" for path in purged.files), *purged.consequences, *ending])
    )
