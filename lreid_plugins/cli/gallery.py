"""`lreid-bench gallery`."""

import json
from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options

DRIFTED = 3
gallery_argument = click.argument("gallery", type=options.any_path)


@click.group()
def command() -> None:
    """Keep tracks' vectors over days, give them people, and erase them. This is personal data."""


@command.command()
@gallery_argument
@click.argument("site", type=options.any_path)
@click.option("--model", "run", required=True, help="A run, a model's folder or a hub id.")
@click.option("--step", type=int, help="Which step's model. Default: the last.")
@options.plugins
@options.reuse_edited
@options.engine
def add(gallery: Path, site: Path, **arguments: Any) -> None:
    """Add the new recordings of the track site SITE to the file GALLERY."""
    added = lp.add_to_gallery(gallery, site, lp.Embedder(**arguments))
    click.echo(f"{gallery}: added {added.crops:,} crops of {added.tracks:,} tracks.")


@command.command()
@gallery_argument
@click.option("--output", type=options.new_file, help="A CSV file, with a row for each track.")
@click.option("--corrections", type=options.any_path, help="Rows that someone has checked.")
@click.option("--truth", type=options.any_path, help="Rows with the true people, to print IDF1.")
@click.option("--anew", is_flag=True, help="Guess again for all unchecked tracks, with new ids.")
@options.overwrite
def people(**arguments: Any) -> None:
    """Give each track of GALLERY a person. Earlier ids stay."""
    found = lp.find_people(**arguments)
    guessed = sum(track.labelled_by == "model-labelled" for track in found.tracks)
    count = len({track.person for track in found.tracks})
    click.echo(f"{len(found.tracks):,} tracks of {count:,} people; {guessed:,} model-labelled.")
    if found.idf1 is not None:
        click.echo(f"IDF1: {100 * found.idf1:.1f}")


@command.command()
@gallery_argument
@click.option("--output", type=options.new_file, required=True, help="The HTML file to write.")
@options.overwrite
def review(gallery: Path, output: Path, overwrite: bool) -> None:
    """Write a page on which someone confirms, joins and splits the people of GALLERY."""
    lp.review_gallery(gallery, output, overwrite=overwrite)
    click.echo(f"Open {output}. Give the file that it saves to `gallery people --corrections`.")


@command.command()
@gallery_argument
@options.as_json
@click.pass_context
def check(context: click.Context, gallery: Path, as_json: bool) -> None:
    """Name the cameras whose recent tracks have drifted. Exit status 3 if there are any."""
    cameras = lp.check_gallery(gallery)
    if as_json:
        click.echo(json.dumps({"cameras": [camera._asdict() for camera in cameras]}))
    else:
        click.echo("\n".join(f"{camera.camera}: {camera.verdict}" for camera in cameras))
    if any(camera.drifted for camera in cameras):
        context.exit(DRIFTED)


@command.command()
@gallery_argument
@click.option("--person", metavar="ID", help="Erase this person's tracks.")
@click.option("--before", metavar="TIME", help="Erase the tracks that began before this time.")
@click.option("--yes", is_flag=True, help="Do it. Without this, it only lists what would go.")
def erase(yes: bool, **arguments: Any) -> None:
    """Remove tracks from GALLERY for good, with the crops that `data import` wrote."""
    erasure = lp.erase_from_gallery(**arguments, dry_run=not yes)
    verb = "Erased" if yes else "Would erase"
    for track in erasure.tracks:
        name = f"track {track.tracklet} of {track.camera} in {track.recording}"
        click.echo(f"{verb} {name} {track.time_text(track.start)}".rstrip())
    click.echo(f"{verb} {len(erasure.tracks):,} tracks and {len(erasure.files):,} files.")
    for line in erasure.consequences:
        click.echo(line)
    if not yes:
        click.echo("Nothing was changed. To erase them, add --yes.")
