"""`lreid-bench embed`."""

from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options


@click.command()
@options.model
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=options.any_path)
@click.option("--output", type=options.new_file, required=True, help="The .npz file to write.")
@options.overwrite
@options.engine
def command(paths: tuple[Path, ...], output: Path, overwrite: bool, **arguments: Any) -> None:
    """Write the features of images, and of folders of them. A bad image is named and skipped."""
    from lreid_plugins.store.outputs import check_output

    check_output(output, map(Path, arguments["plugins"]), overwrite=overwrite)
    found = lp.embed(lp.Embedder(**arguments), paths, output, overwrite=overwrite)
    count, width = found.features.shape
    click.echo(f"{output}: {count:,} features of {width} values; {len(found.skipped):,} skipped.")
