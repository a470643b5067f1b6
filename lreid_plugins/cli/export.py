"""`lreid-bench export`."""

from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins._utils import UserError, expanded
from lreid_plugins.cli import options


@click.command()
@options.model
@click.option(
    "--onnx",
    type=options.new_file,
    help="Write the whole test-time model, checked in ONNX Runtime.",
)
@click.option(
    "--torchreid", type=options.new_file, help="Write the backbone as torchreid loads it."
)
def command(onnx: Path | None, torchreid: Path | None, **arguments: Any) -> None:
    """Write a step's model in a form that needs no lreid_plugins."""
    if not (onnx or torchreid):
        raise UserError("Say what to write: --onnx FILE, --torchreid FILE, or both.")
    from lreid_plugins.inference.export import export_backbone, export_onnx
    from lreid_plugins.store.outputs import check_output

    if onnx and torchreid and onnx.resolve() == torchreid.resolve():
        raise UserError(f"--onnx and --torchreid both name {onnx}. Give each its own file.")
    embedder = lp.Embedder(**arguments, device="cpu")
    inputs = [expanded(embedder.run.settings.model.weights), *embedder.run.registry.plugin_files]
    for file in filter(None, (onnx, torchreid)):
        check_output(file, inputs)
    if torchreid:
        export_backbone(embedder, torchreid)
        click.echo(f"{torchreid}: the backbone of step {embedder.step}, without its BN neck.")
    if onnx:
        gap = export_onnx(embedder, onnx)
        click.echo(f"{onnx}: step {embedder.step}; ONNX Runtime is within {gap:.0e} of PyTorch.")
