"""`lreid-bench data`."""

import json
from pathlib import Path
from typing import Any

import click

from lreid_plugins._utils import UserError, refuse
from lreid_plugins.cli import options


@click.group()
def command() -> None:
    """Check, prepare or generate data."""


@command.command()
@click.argument("domains", metavar="DOMAIN...", nargs=-1, required=True)
@options.data_root
@options.settings
@options.plugins
@options.as_json
def check(
    domains: tuple[str, ...],
    data_root: str | None,
    settings: dict[str, Any],
    plugins: tuple[str, ...],
    as_json: bool,
) -> None:
    """Count each split, and find what would stop a run or distort its scores."""
    from lreid_plugins.config.layers import build_settings
    from lreid_plugins.data.audit import audit
    from lreid_plugins.data.sources import DomainLoader, find_data_root, split_name
    from lreid_plugins.plugins.registry import Registry

    chosen = build_settings(settings)
    loader = DomainLoader(Registry(plugins), find_data_root(data_root), chosen.data)
    audits, problems = [], []
    for source in domains:
        try:
            audits.append(audit(loader.load(source), chosen.train, split_name(source)[1].lower()))
            problems += audits[-1].problems
        except UserError as error:
            problems.append(str(error))
    if as_json:
        click.echo(json.dumps({"domains": [a.to_dict() for a in audits], "problems": problems}))
    for found in () if as_json else audits:
        click.echo(
            f"{found.name}: the counts are as published" if found.matches_published else found.name
        )
        if found.layout:
            click.echo(f"  read as {found.layout}")
        if found.protocol == "tracklet":
            click.echo("  scored by tracklet")
        for split, counts in found.counts.items():
            click.echo(f"  {split:10}" + "".join(f"{n:>9,} {what}" for what, n in counts.items()))
        for reason, left in found.left_out.items():
            click.echo(
                f"  left out: {left['files']:,}, {reason}; such as {', '.join(left['such_as'])}"
            )
        for warning in found.warnings:
            click.echo(f"  note: {warning}")
    refuse("A run on this data would fail:", problems)


@command.command()
@click.argument("name")
@options.data_root
def prepare(name: str, data_root: str | None) -> None:
    """Crop the raw cuhksysu or cuhk03 release into a cache (LREID_CACHE).

    It can be interrupted and run again.
    """
    from rich.console import Console
    from rich.progress import track

    from lreid_plugins.config.settings import DataSettings
    from lreid_plugins.data.readers.standard import PREPARERS
    from lreid_plugins.data.sources import find_data_root
    from lreid_plugins.plugins.registry import Registry

    name, root = name.lower(), find_data_root(data_root)
    spec = Registry().get("datasets", name)
    try:
        spec.load(root, DataSettings())
    except UserError:
        if name not in PREPARERS:
            raise
    else:
        click.echo(f"{name} is ready, and needs no preparing.")
        return
    console = Console(stderr=True)
    work = PREPARERS[name](root)
    crops = list(
        track(work, name, console=console, transient=True, disable=not console.is_terminal)
    )
    if not crops:
        raise UserError(f"The release of {name} lists no people. Unpack it again.")
    click.echo(f"{name}: {len(crops):,} crops are ready in {crops[0].parents[1]}")


@command.command()
@click.argument("folder", type=options.any_path)
@click.option(
    "--people", type=click.IntRange(2, 9999), default=120, help="At each site. Default: 120."
)
def generate(folder: Path, people: int) -> None:
    """Write the demo's generated sites as folders, to try the tools on."""
    from lreid_plugins.data.generated import SITES, write_site

    targets = {name: folder / name.removeprefix("demo-") for name in SITES}
    refuse(
        "These exist, and are never overwritten:", [str(t) for t in targets.values() if t.exists()]
    )
    for name, target in targets.items():
        write_site(name, target, people)
        click.echo(f"{target}: {people} generated people")
