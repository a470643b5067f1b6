"""`lreid-bench upgrade`."""

from pathlib import Path
from typing import Any

import click

import lreid_plugins as lp
from lreid_plugins._utils import UserError
from lreid_plugins.cli import options


@click.command()
@options.model
@click.argument("features", required=False, type=options.any_path)
@click.option("--output", type=options.new_file, help="The .npz file for the upgraded FEATURES.")
@click.option("--from-step", type=int, help="The step that made them, if they do not say.")
@click.option("--onnx", type=options.new_file, help="Write the maps from --from-step on as ONNX.")
@click.option("--fit", is_flag=True, help="Fit the maps that RUN lacks, from its training images.")
@options.overwrite
@options.data_root
@options.moved
def command(
    features: Path | None,
    output: Path | None,
    from_step: int | None,
    onnx: Path | None,
    fit: bool,
    overwrite: bool,
    data_root: str | None,
    moved: tuple[str, ...],
    **arguments: Any,
) -> None:
    """Carry an earlier step's FEATURES, as `embed` wrote them, to the model of --step.

    A file of `gallery add` is upgraded in place.
    """
    from lreid_plugins.galleries.database import is_gallery

    if features and is_gallery(features):
        if output or onnx or fit or from_step is not None:
            raise UserError("A gallery is upgraded in place, and takes no flag but --step.")
        count = lp.upgrade_gallery(embedder := lp.Embedder(**arguments), features)
        click.echo(f"{features}: {count:,} features for the model of step {embedder.step}.")
        return
    if not (features or onnx or fit) or bool(features) != bool(output):
        raise UserError("Give FEATURES with --output FILE, or --onnx FILE, or --fit.")
    embedder = lp.Embedder(**arguments)
    if fit:
        steps = lp.fit_upgrades(embedder, data_root=data_root, moved=moved)
        click.echo(f"Fitted the maps into: {', '.join(f'step {t}' for t in steps) or 'no step'}.")
    if features:
        count = len(
            lp.upgrade(embedder, features, output, from_step=from_step, overwrite=overwrite)
        )
        click.echo(f"{output}: {count:,} features for the model of step {embedder.step}.")
    if onnx:
        from lreid_plugins.galleries.upgrading import export_maps
        from lreid_plugins.store.outputs import MADE_BY, check_output

        check_output(
            onnx, filter(None, (features, output)), overwrite=overwrite, mark=MADE_BY.encode()
        )
        first = embedder.step - 1 if from_step is None else from_step
        gap = export_maps(embedder, onnx, first)
        click.echo(f"{onnx}: steps {first} to {embedder.step}; within {gap:.0e} of PyTorch.")
