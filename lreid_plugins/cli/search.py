"""`lreid-bench search`."""

import io
import json
from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options

MAX_PICTURED_QUERIES = 20


@click.command()
@options.model
@click.argument("query", type=options.any_path)
@click.argument("gallery", type=options.any_path)
@click.option(
    "--top", type=click.IntRange(min=1), default=10, help="Matches for each query. Default: 10."
)
@click.option("--picture", type=options.new_file, help="Also draw the matches into this PNG file.")
@options.device
@options.as_json
def command(
    query: Path, gallery: Path, top: int, picture: Path | None, as_json: bool, **arguments: Any
) -> None:
    """Rank the images in the folder GALLERY for the image, or folder of images, QUERY."""
    from lreid_plugins._utils import write_bytes
    from lreid_plugins.data.loading.images import Tile, open_image
    from lreid_plugins.inference.search import list_images
    from lreid_plugins.inference.search import search as find_matches
    from lreid_plugins.reporting.matches import contact_sheet
    from lreid_plugins.store.outputs import check_output

    queries, images = list_images(query), list_images(gallery)
    if picture:
        check_output(picture, [*queries, *images, *map(Path, arguments["plugins"])])
    found = find_matches(lp.Embedder(**arguments), queries, gallery, images, top)
    if as_json:
        listed = [
            {
                "query": str(path),
                "matches": [{"path": str(m.path), "distance": m.distance} for m in matches],
            }
            for path, matches in found.items()
        ]
        click.echo(json.dumps({"queries": listed}))
    for path, matches in () if as_json else found.items():
        click.echo(path)
        for rank, match in enumerate(matches, start=1):
            click.echo(f"{rank:4}  {match.distance:.4f}  {match.path}")
    if picture:
        rows = [
            [
                Tile(open_image(path), "query"),
                *(Tile(open_image(m.path), f"{m.distance:.2f}") for m in matches[:20]),
            ]
            for path, matches in list(found.items())[:MAX_PICTURED_QUERIES]
        ]
        content = io.BytesIO()
        contact_sheet(rows).savefig(content, format="png")
        write_bytes(picture, content.getvalue())
