"""`lreid-bench purge`."""

import click

from lreid_plugins.cli import options


@click.command()
@options.run_argument
@click.option("--domain", required=True, help="The name of one of the run's domains.")
def command(run: str, domain: str) -> None:
    """Remove what a run and its caches hold of one site's people."""
    from lreid_plugins.inference.purge import purge as purge_domain

    purged = purge_domain(run, domain)
    click.echo("\n".join([*(f"Removed {path}" for path in purged.removed), *purged.consequences]))
