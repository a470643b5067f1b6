"""The commands that use finished work."""

import io
import json
from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins._utils.errors import UserError
from lreid_plugins.cli import options

MAX_PICTURED_QUERIES = 20
new_file = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--output", metavar="DIR", help="Default: the folder that holds the runs.")
@click.option("--baseline", help="The row that differences are taken from. Default: sft.")
@click.option("--published", is_flag=True, help="Add the published rows of order1 or order2.")
@click.option(
    "--pictures", is_flag=True, help="Add ranked matches. They show people, and need the data."
)
@options.data_root
@options.plugins
def report(runs: tuple[str, ...], **arguments: Any) -> None:
    """Write one HTML page, with its figures and tables, for runs or a study."""
    from lreid_plugins.reporting.tables import study_tables

    page, study = lp.report(*runs, **arguments), lp.load_study(*runs)
    for tables in study_tables(study, arguments["baseline"], arguments["published"]):
        for table in tables:
            table.print()
    for problem in study.problems:
        click.echo(f"Warning: partial report. {problem}", err=True)
    click.echo(f"Report: {page}")


@click.command()
@options.model
@click.argument("query", type=click.Path(path_type=Path))
@click.argument("gallery", type=click.Path(path_type=Path))
@click.option(
    "--top", type=click.IntRange(min=1), default=10, help="Matches for each query. Default: 10."
)
@click.option("--picture", type=new_file, help="Also draw the matches into this PNG file.")
@options.device
@options.as_json
def search(
    query: Path, gallery: Path, top: int, picture: Path | None, as_json: bool, **arguments: Any
) -> None:
    """Rank the images in the folder GALLERY for the image, or folder of images, QUERY."""
    from lreid_plugins._utils.files import write_bytes
    from lreid_plugins.data.loading.images import open_image
    from lreid_plugins.inference.search import search as find_matches
    from lreid_plugins.reporting.matches import Tile, contact_sheet

    found = find_matches(lp.Embedder(**arguments), query, gallery, top)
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


@click.command()
@options.model
@click.option(
    "--onnx", type=new_file, help="Write the whole test-time model, checked in ONNX Runtime."
)
@click.option("--torchreid", type=new_file, help="Write the backbone as torchreid loads it.")
def export(onnx: Path | None, torchreid: Path | None, **arguments: Any) -> None:
    """Write a step's model in a form that needs no lreid_plugins."""
    if not (onnx or torchreid):
        raise UserError("Say what to write: --onnx FILE, --torchreid FILE, or both.")
    from lreid_plugins.inference.export import export_backbone, export_onnx

    embedder = lp.Embedder(**arguments, device="cpu")
    if torchreid:
        export_backbone(embedder, torchreid)
        click.echo(f"{torchreid}: the backbone of step {embedder.step}, without its BN neck.")
    if onnx:
        gap = export_onnx(embedder, onnx)
        click.echo(f"{onnx}: step {embedder.step}; ONNX Runtime is within {gap:.0e} of PyTorch.")


@click.command()
@options.run_argument
@click.option("--domain", required=True, help="The name of one of the run's domains.")
def purge(run: str, domain: str) -> None:
    """Remove what a run and its caches hold of one site's people."""
    from lreid_plugins.inference.purge import purge as purge_domain

    purged = purge_domain(run, domain)
    click.echo("\n".join([*(f"Removed {path}" for path in purged.removed), *purged.consequences]))


COMMANDS = [report, search, export, purge]
