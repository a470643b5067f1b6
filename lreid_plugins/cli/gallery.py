"""`lreid-bench gallery`."""

import dataclasses
import json
import shlex
from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options

DRIFTED = UNDATED_STAY = 3
gallery_argument = click.argument("gallery", type=options.any_path)


@click.group()
def command() -> None:
    """Keep tracks' vectors over days, give them people, and erase them. This is personal data."""


@command.command()
@gallery_argument
@click.argument("site", type=options.any_path)
@click.option("--model", "run", required=True, help="A run, a model's folder or a hub id.")
@click.option("--step", type=int, help="Which step's model. Default: the last.")
@click.option("--site", "site_name", metavar="NAME", help="The place whose cameras share people.")
@options.plugins
@options.reuse_edited
@options.engine
def add(gallery: Path, site: Path, site_name: str | None, **arguments: Any) -> None:
    """Bring the file GALLERY up to date with the track site SITE."""
    added = lp.add_to_gallery(gallery, site, lp.Embedder(**arguments), site_name=site_name)
    click.echo(f"{gallery}: added {added.crops:,} crops of {added.tracks:,} tracks.")


@command.command()
@gallery_argument
@click.option("--output", type=options.new_file, help="A CSV file, with a row for each track.")
@click.option("--corrections", type=options.any_path, help="Rows that someone has checked.")
@click.option("--truth", type=options.any_path, help="Rows with the true people, to print IDF1.")
@click.option("--anew", is_flag=True, help="Guess again for all unchecked tracks, with new ids.")
@click.option(
    "--link-days",
    type=click.IntRange(min=0),
    help="From now on, also look for strangers among so many days before. At first: 0.",
)
@options.overwrite
def people(**arguments: Any) -> None:
    """Give the tracks of GALLERY their people, on each day that has changed."""
    found = lp.find_people(**arguments)
    guessed = sum(track.labelled_by == "model-labelled" for track in found.tracks)
    count = len({track.person for track in found.tracks} - {"nobody"})
    click.echo(f"{len(found.tracks):,} tracks of {count:,} people; {guessed:,} model-labelled.")
    if found.idf1 is not None:
        click.echo(f"IDF1: {100 * found.idf1:.1f}")


@command.command()
@gallery_argument
@click.option("--output", type=options.new_file, required=True, help="The HTML file to write.")
@click.option("--day", metavar="DATE", help="Default: the newest with unchecked tracks.")
@click.option("--site", "site_name", metavar="NAME", help="Default: all of them.")
@options.overwrite
def review(gallery: Path, output: Path, **arguments: Any) -> None:
    """Write a page on which someone checks the people of one day of GALLERY."""
    lp.review_gallery(gallery, output, **arguments)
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
@click.argument("name")
@click.argument("cameras", metavar="CAMERA...", nargs=-1, required=True)
def site(gallery: Path, name: str, cameras: tuple[str, ...]) -> None:
    """Say that these cameras of GALLERY are at the place NAME, and share people with no others."""
    count = lp.assign_site(gallery, name, cameras)
    click.echo(f"{count:,} tracks have moved to {name}. `gallery people` groups their days again.")


@command.command()
@gallery_argument
@click.option("--output", type=options.new_file, help="Also write a page with plots.")
@options.overwrite
@options.as_json
def visits(gallery: Path, output: Path | None, overwrite: bool, as_json: bool) -> None:
    """Count the visitors of GALLERY for each site and day, with their stays, hours and routes."""
    from lreid_plugins.reporting.visits import visits_table, write_visits_page

    found = lp.count_visits(gallery)
    if output:
        write_visits_page(found, output, gallery, overwrite)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(found)))
    else:
        visits_table(found).print()


@command.command()
@gallery_argument
@click.option("--person", metavar="ID", help="Erase this person's tracks.")
@click.option("--track", "tracks", multiple=True, help="Erase this track, as `search` prints it.")
@click.option(
    "--before", metavar="TIME", help="Erase what began before a time, or an age like 30d."
)
@click.option(
    "--spare-named", is_flag=True, help="With --before: keep named people's checked tracks."
)
@click.option("--undated", is_flag=True, help="With --before: also erase tracks that have no date.")
@click.option("--moved", metavar="SITE", multiple=True, help="Where a track site is now.")
@click.option("--gone", is_flag=True, help="The track sites that cannot be found no longer exist.")
@click.option("--yes", is_flag=True, help="Do it. Without this, it only lists what would go.")
@click.pass_context
def erase(context: click.Context, yes: bool, **arguments: Any) -> None:
    """Remove tracks from GALLERY for good, with the crops, pages and pictures that we wrote.

    Exit status 3 if tracks without a date outlive --before.
    """
    erasure = lp.erase_from_gallery(**arguments, dry_run=not yes)
    verb = "Erased" if yes else "Would erase"
    for track in erasure.tracks:
        click.echo(f"{verb} track {_described(track)}")
    if not yes:
        for file in erasure.files:
            click.echo(f"{verb} {file}")
    click.echo(f"{verb} {len(erasure.tracks):,} tracks and {len(erasure.files):,} files.")
    for line in erasure.consequences:
        click.echo(line)
    if erasure.lookalikes:
        click.echo(
            "These tracks would stay, and look like the same person. The most alike is first:"
        )
        for track in erasure.lookalikes:
            click.echo(f"  {_described(track)}")
    if not yes:
        click.echo(f"Nothing was changed. {_how_to_go_on(erasure.tracks, arguments)}")
    if erasure.undated:
        click.echo(
            f"{erasure.undated:,} tracks have no date, and outlive the limit. Import them again "
            "with --start and add them, or pass --undated to erase them.",
            err=True,
        )
        context.exit(UNDATED_STAY)


def _described(track: Any) -> str:
    return f"{track.name}  {track.person or 'no id yet'}  {track.time_text(track.start)}".rstrip()


def _how_to_go_on(tracks: list[Any], arguments: dict[str, Any]) -> str:
    """By the tracks' names, since an id may hold other tracks once its day is grouped again."""
    if arguments["person"] is None:
        return "To erase them, add --yes."
    words = ["lreid-bench", "gallery", "erase", str(arguments["gallery"])]
    words += [f"--track={track.name}" for track in tracks]
    words += [f"--moved={site}" for site in arguments["moved"]]
    words += ["--gone"] if arguments["gone"] else []
    return f"To erase exactly these tracks: {shlex.join([*words, '--yes'])}"
