"""`lreid-bench data`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import lreid_plugins as lp
from lreid_plugins._utils import UserError, refuse
from lreid_plugins.cli import options

if TYPE_CHECKING:
    from lreid_plugins.data.audit import Audit


@click.group()
def command() -> None:
    """Check, import, prepare or generate data."""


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
    from lreid_plugins.data.checking import audit_all

    audits, problems = audit_all(domains, data_root, settings, plugins)
    problems += [problem for found in audits for problem in found.problems]
    if as_json:
        click.echo(json.dumps({"domains": [a.to_dict() for a in audits], "problems": problems}))
    else:
        for found in audits:
            _print_audit(found)
    refuse("A run on this data would fail:", problems)


def _print_audit(found: "Audit") -> None:
    as_published = ": the counts are as published" if found.matches_published else ""
    click.echo(found.name + as_published)
    if found.layout:
        click.echo(f"  read as {found.layout}")
    if found.protocol == "tracklet":
        click.echo("  scored by tracklet")
    for split, counts in found.counts.items():
        click.echo(f"  {split:10}" + "".join(f"{n:>9,} {what}" for what, n in counts.items()))
    for reason, left in found.left_out.items():
        click.echo(f"  left out: {left['files']:,}, {reason}; such as {', '.join(left['such_as'])}")
    for warning in found.warnings:
        click.echo(f"  note: {warning}")


@command.command("import")
@click.argument("tracks", type=options.any_path)
@click.option(
    "--frames", type=options.any_path, required=True, help="The folder or video that was tracked."
)
@click.option("--camera", required=True, help="Its name. It may have many recordings.")
@click.option("--output", metavar="SITE", required=True, help="The site's folder.")
@click.option(
    "--replace",
    is_flag=True,
    help="Delete the earlier import of these frames, or else the camera's only recording.",
)
@click.option("--start", metavar="TIME", help="Of the first frame, as 2026-05-04T09:00:00+02:00.")
@click.option("--fps", type=float, help="For --start. Default: the video's own timestamps.")
@click.option("--format", help="mot, aicity, ultralytics, cvat or coco. Default: by the path.")
@click.option(
    "--label",
    multiple=True,
    help="The name or number of a class to take. It may be repeated. Default: people.",
)
@click.option(
    "--boxes",
    help="What a box's values are: ltwh (left, top, width, height), ltrb (its two corners) or "
    "cxcywh (its centre and size). Default: by the format.",
)
@click.option("--tracked-size", metavar="WIDTHxHEIGHT", help="The size that the boxes are for.")
@click.option("--first-frame", type=int, help="The number that TRACKS gives the first frame.")
@click.option("--stride", type=int, help="The tracker took every so many frames (vid_stride).")
@click.option(
    "--tracked-from",
    type=int,
    help="The first frame that the tracker took, counted from 1. Default: 1, but the stride's "
    "last for Ultralytics' labels.",
)
@click.option("--source-camera", help="In a file of several cameras, its name for this one.")
@click.option("--low-frame-rate", is_flag=True, help="A track's boxes need not follow on.")
@click.option("--per-track", default=16, help="Thin a track to this many crops. Default: 16.")
@click.option(
    "--min-visibility",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="In MOTChallenge's ground truth, drop boxes that are less visible.",
)
@options.as_json
def import_tracks(as_json: bool, **arguments: Any) -> None:
    """Crop one recording's TRACKS into a track site. Run it for each camera and recording.

    TRACKS is a table of boxes, a file of CVAT for video or COCO, or Ultralytics' label folder.
    """
    done = lp.import_tracks(**arguments)
    if as_json:
        click.echo(json.dumps(vars(done), default=str))
        return
    click.echo(f"{done.manifest}: {done.crops:,} crops of {done.tracks:,} tracks in {done.camera}")
    for reason, count in done.dropped.items():
        click.echo(f"  dropped: {count:,} boxes {reason}")
    if done.replaced:
        click.echo(f"  replaced: {done.replaced:,} crops of an earlier import")
    if done.crops:
        click.echo(f"Check that each row of {done.sheet} shows one whole person.")


@command.command()
@click.argument("name")
@options.data_root
def prepare(name: str, data_root: str | None) -> None:
    """Crop the raw cuhksysu or cuhk03 release into a cache (LREID_CACHE).

    It can be interrupted and run again.
    """
    from lreid_plugins._utils.progress import with_progress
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
    crops = list(with_progress(PREPARERS[name](root), name))
    if not crops:
        raise UserError(f"The release of {name} lists no people. Unpack it again.")
    click.echo(f"{name}: {len(crops):,} crops are ready in {crops[0].parents[1]}")


@command.command()
@click.argument("folder", type=options.any_path)
@click.option(
    "--people", type=click.IntRange(2, 9999), default=120, help="At each site. Default: 120."
)
@click.option("--videos", is_flag=True, help="Write two cameras' videos and tracks instead.")
def generate(folder: Path, people: int, videos: bool) -> None:
    """Write the demo's generated sites as folders, to try the tools on."""
    from lreid_plugins.data.generated import SITES, write_site
    from lreid_plugins.data.generated_videos import write_videos

    if videos:
        if folder.is_file() or any(folder.glob("*")):
            raise UserError(f"{folder} exists, and is never overwritten. Choose a new folder.")
        write_videos(folder, people)
        click.echo(f"{folder}: door.mp4, hall.mp4, their tracks, and truth.csv of {people} people")
        return
    targets = {name: folder / name.removeprefix("demo-") for name in SITES}
    refuse(
        "These exist, and are never overwritten:", [str(t) for t in targets.values() if t.exists()]
    )
    for name, target in targets.items():
        write_site(name, target, people)
        click.echo(f"{target}: {people} generated people")
