"""`lreid-bench links`."""

from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins._utils import UserError
from lreid_plugins.cli import options


@click.command()
@options.model
@click.argument("site")
@click.option("--output", type=options.new_file, required=True, help="The CSV file to write.")
@click.option("--pictures", type=options.new_file, help="Also show the links in this HTML file.")
@options.overwrite
@options.engine
def command(
    site: str, output: Path, pictures: Path | None, overwrite: bool, **arguments: Any
) -> None:
    """Propose which tracks of SITE are one person. Corrected, the file is a labelled domain."""
    from lreid_plugins.reporting.links import write_links_page
    from lreid_plugins.store.outputs import MADE_BY, check_output, note_pictures

    if pictures:
        check_output(pictures, overwrite=overwrite, mark=MADE_BY.encode())
        if pictures.suffix.lower() not in (".html", ".htm") or pictures == output:
            raise UserError(f"--pictures writes a page. Give it a name like {output.stem}.html.")
    embedder = lp.Embedder(**arguments)
    tracks = lp.propose_links(embedder, site, output)
    linked = [track.person for track in tracks if track.confidence is not None]
    click.echo(
        f"{output}: {len(linked):,} of {len(tracks):,} tracks are linked into "
        f"{len(set(linked)):,} people (model-labelled)."
    )
    if pictures:
        write_links_page(tracks, pictures)
        if embedder.run:
            note_pictures(embedder.run.folder, [pictures])
