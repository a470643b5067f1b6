"""`lreid-bench search`."""

import json
from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins._utils import UserError
from lreid_plugins.cli import options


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
    from lreid_plugins.store.outputs import PICTURE_MARK, check_output

    stored_in = gallery if gallery and is_gallery(gallery) else None
    if picture:
        if not gallery or is_feature_file(gallery):
            raise UserError(
                "--picture needs a gallery whose images are known, not a file of vectors."
            )
        inputs = [*list_images(query), gallery, *([] if stored_in else list_images(gallery))]
        inputs += map(Path, arguments["plugins"])
        check_output(picture, inputs, overwrite=overwrite, mark=PICTURE_MARK)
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
    else:
        for path, matches in found.items():
            _print(path, matches)
    if picture:
        from lreid_plugins.reporting.matches import write_matches

        write_matches(found, picture, embedder.run.folder if embedder.run else None, stored_in)


def _known(match: Any) -> dict[str, Any]:
    return {name: value for name, value in match._asdict().items() if value is not None}


def _print(query: Path, matches: list[Any]) -> None:
    click.echo(query)
    if matches and matches[0].near is False:
        click.echo("      Nobody is near enough. These are probably other people.")
    for rank, match in enumerate(matches, start=1):
        shown = ("track",) if match.track else ("camera", "tracklet")
        labels = [f"  {k} {v}" for k, v in _known(match).items() if k in (*shown, "person", "time")]
        click.echo(f"{rank:4}  {match.distance:.4f}  {match.path or '(live)'}{''.join(labels)}")
