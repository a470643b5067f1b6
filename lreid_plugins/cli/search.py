"""`lreid-bench search`."""

import io
import json
from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins._utils import UserError
from lreid_plugins.cli import options

MAX_PICTURED = 20


@click.command()
@options.model
@click.argument("query", type=options.any_path)
@click.argument("gallery", type=options.any_path, required=False)
@click.option("--stored", metavar="DOMAIN", help="Search this site's stored vectors instead.")
@click.option(
    "--top", type=click.IntRange(min=1), default=10, help="Matches for each query. Default: 10."
)
@click.option("--tracks", is_flag=True, help="One match for each track, by its mean feature.")
@click.option("--picture", type=options.new_file, help="Also draw the matches into this PNG file.")
@click.option(
    "--from-step", type=int, help="The step that made a file's vectors, if it does not say."
)
@click.option("--camera", "cameras", multiple=True, help="In a gallery's file: only this camera.")
@click.option("--after", metavar="TIME", help="In a gallery's file: only from this time on.")
@click.option("--before", metavar="TIME", help="In a gallery's file: only before this time.")
@options.overwrite
@options.engine
@options.as_json
def command(
    query: Path,
    gallery: Path | None,
    stored: str | None,
    top: int,
    tracks: bool,
    picture: Path | None,
    from_step: int | None,
    overwrite: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Rank GALLERY for the image or folder QUERY.

    GALLERY is a file of `gallery add` or of `embed`, a folder, or a track site.
    """
    from lreid_plugins.galleries.database import is_gallery
    from lreid_plugins.galleries.search import is_feature_file
    from lreid_plugins.inference.embedding import list_images
    from lreid_plugins.store.outputs import MADE_BY, check_output, note_pictures

    if picture:
        if not gallery or is_feature_file(gallery) or is_gallery(gallery):
            raise UserError("--picture needs a gallery of images, not stored vectors.")
        inputs = [*list_images(query), gallery, *list_images(gallery)]
        inputs += map(Path, arguments["plugins"])
        check_output(picture, inputs, overwrite=overwrite, mark=MADE_BY.encode())
    filters = {name: arguments.pop(name) for name in ("cameras", "after", "before")}
    embedder = lp.Embedder(**arguments)
    found = lp.search(
        embedder,
        query,
        gallery,
        stored=stored,
        top=top,
        tracks=tracks,
        from_step=from_step,
        **filters,
    )
    if as_json:
        listed = [
            {"query": path, "matches": [_known(match) for match in matches]}
            for path, matches in found.items()
        ]
        click.echo(json.dumps({"queries": listed}, default=str))
    for path, matches in () if as_json else found.items():
        click.echo(path)
        for rank, match in enumerate(matches, start=1):
            labels = [f"  {k} {v}" for k, v in _known(match).items() if k in match._fields[2:]]
            click.echo(f"{rank:4}  {match.distance:.4f}  {match.path}{''.join(labels)}")
    if picture:
        _draw(found, picture, MADE_BY)
        if embedder.run:
            note_pictures(embedder.run.folder, [picture])


def _known(match: Any) -> dict[str, Any]:
    return {name: value for name, value in match._asdict().items() if value is not None}


def _draw(found: dict[Path, list[Any]], picture: Path, software: str) -> None:
    from lreid_plugins._utils import write_bytes
    from lreid_plugins.data.loading.images import Tile, open_image
    from lreid_plugins.reporting.matches import contact_sheet

    rows = [
        [
            Tile(open_image(path), "query"),
            *(Tile(open_image(m.path), f"{m.distance:.2f}") for m in matches[:MAX_PICTURED]),
        ]
        for path, matches in list(found.items())[:MAX_PICTURED]
    ]
    contact_sheet(rows).savefig(
        content := io.BytesIO(), format="png", metadata={"Software": software}
    )
    write_bytes(picture, content.getvalue())
