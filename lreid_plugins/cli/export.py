"""`lreid-bench export`."""

from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins.cli import options


@click.command()
@options.model
@click.option(
    "--onnx",
    type=options.new_file,
    help="Write the whole test-time model, checked in ONNX Runtime.",
)
@click.option(
    "--for",
    "consumer",
    type=click.Choice(["ultralytics", "boxmot", "opencv"], case_sensitive=False),
    help="Take images as this tracker feeds them or, for opencv, as raw BGR crops of any size.",
)
@click.option(
    "--torchreid", type=options.new_file, help="Write the backbone as torchreid loads it."
)
def command(
    onnx: Path | None, consumer: str | None, torchreid: Path | None, **arguments: Any
) -> None:
    """Write a step's model in a form that needs no lreid_plugins."""
    embedder = lp.Embedder(**arguments, device="cpu", engine="torch")
    gap = lp.export(embedder, onnx=onnx, consumer=consumer, torchreid=torchreid)
    if torchreid:
        click.echo(f"{torchreid}: the backbone of step {embedder.step}, without its BN neck.")
    if onnx:
        click.echo(f"{onnx}: step {embedder.step}; ONNX Runtime is within {gap:.0e} of PyTorch.")
