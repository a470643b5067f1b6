"""`lreid-bench export`."""

from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options


@click.command()
@options.model
@click.option(
    "--model",
    "folder",
    metavar="DIR",
    help="Write the model as a folder, which any command can use.",
)
@click.option(
    "--onnx",
    type=options.new_file,
    help="Write the whole test-time model, checked in ONNX Runtime. It needs --for.",
)
@click.option(
    "--for",
    "consumer",
    type=click.Choice(["torch", "opencv", "ultralytics", "boxmot"], case_sensitive=False),
    help="Who feeds the graph: a tracker; opencv, with raw BGR crops of any size; or torch, with "
    "resized and normalised ones.",
)
@click.option(
    "--descriptors", is_flag=True, help="Give a second output, which `upgrade` can carry forward."
)
@click.option(
    "--domain", help="Labelled people for a tracker's threshold. Default: the newest site's."
)
@click.option(
    "--torchreid", type=options.new_file, help="Write the backbone as torchreid loads it."
)
@options.data_root
@options.overwrite
def command(
    folder: str | None,
    onnx: Path | None,
    consumer: str | None,
    descriptors: bool,
    domain: str | None,
    torchreid: Path | None,
    data_root: str | None,
    overwrite: bool,
    **arguments: Any,
) -> None:
    """Write a step's model as a folder of its own, or in a form that needs no lreid_plugins."""
    from lreid_plugins.inference import tracker_settings as trackers

    embedder, settings = lp.Embedder(**arguments, device="cpu", engine="torch"), None
    if onnx and consumer in trackers.TRACKERS:
        labelled = trackers.domain_to_measure_on(embedder, domain, data_root)
        settings = trackers.tracker_settings(embedder, consumer, onnx, labelled)
    gap = lp.export(
        embedder,
        folder=folder,
        onnx=onnx,
        consumer=consumer,
        descriptors=descriptors,
        torchreid=torchreid,
        overwrite=overwrite,
    )
    if folder:
        click.echo(f"{folder}: the model of step {embedder.step}, with its card in README.md.")
    if torchreid:
        click.echo(f"{torchreid}: the backbone of step {embedder.step}, without its BN neck.")
    if onnx:
        click.echo(f"{onnx}: step {embedder.step}; ONNX Runtime is within {gap:.0e} of PyTorch.")
    if onnx and consumer == "opencv":
        click.echo("Run it with ONNX Runtime, or with cv2.dnn from OpenCV 5 on.")
    if settings:
        click.echo(f"For the tracker's BoT-SORT:\n{settings}")
