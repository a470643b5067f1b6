"""`lreid-bench threshold`."""

import json
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options


@click.command()
@options.model
@click.option("--domain", required=True, help="One of the run's domains by name, or any other.")
@click.option(
    "--false-match-rate",
    "rate",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.01,
    help="The share of different-person pairs that may pass. Default: 0.01.",
)
@click.option(
    "--gallery-size",
    type=click.IntRange(min=1),
    help="How many images a stranger will be compared with. Default: as many as the domain has.",
)
@options.data_root
@options.moved
@options.engine
@options.as_json
def command(
    domain: str,
    rate: float,
    gallery_size: int | None,
    data_root: str | None,
    moved: Any,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Find the distance below which two images count as one person, on a domain's test people."""
    embedder = lp.Embedder(**arguments)
    found = lp.find_threshold(
        embedder, domain, rate, gallery_size=gallery_size, data_root=data_root, moved=moved
    )
    if as_json:
        click.echo(json.dumps(vars(found)))
        return
    click.echo(
        f"Take a {embedder.distance} distance below {found.distance:.4f} as the same person.\n"
        f"{found.true_match_rate:.1%} of the same-person pairs pass, and "
        f"{found.false_match_rate:.2%} of the others.\n"
        f"In a gallery of {found.gallery_size:,} images, {found.gallery_false_match_rate:.1%} of "
        "strangers match someone."
    )
    if found.across_cameras:
        click.echo("This holds across cameras. Within one camera, more strangers pass.")
    click.echo(f"It holds for the model {found.fingerprint}. Pick it again after extend or purge.")
