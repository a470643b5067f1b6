"""A step's model in forms that need no lreid_plugins: ONNX, and a torchreid state dict."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins._utils import PathLike, TrainingError, UserError, expanded, unknown, write_bytes
from lreid_plugins.compute.onnx_engine import runtime, traced
from lreid_plugins.inference.card import model_card
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.onnx_graph import FEEDS, Fed
from lreid_plugins.inference.onnx_shapes import drop_shape_arithmetic
from lreid_plugins.inference.torchreid_export import export_backbone
from lreid_plugins.store.model_folder import CARD, write_model
from lreid_plugins.store.outputs import MADE_BY, check_output
from lreid_plugins.store.records import ONNX_FORMAT
from lreid_plugins.store.staging import check_free, staged

CHECKED_BATCH_SIZES = (1, 3)
TOLERANCE = 1e-3
RESIZING_TOLERANCE = 2e-2
"""Where the graph rounds resized pixels, two runtimes may round a few of them differently."""


def export(
    model: ModelLike,
    *,
    folder: PathLike | None = None,
    onnx: PathLike | None = None,
    consumer: str | None = None,
    descriptors: bool = False,
    torchreid: PathLike | None = None,
    overwrite: bool = False,
) -> float | None:
    """Write a model's files. Returns the largest relative gap of ONNX Runtime to PyTorch.

    Args:
        model: a run, a model's folder, a hub id, or an `Embedder` for another step.
        folder: a new folder for a run's model and its card, which any command can then use.
        onnx: the file for the whole test-time model. It is written only if that gap is small.
        consumer: who will feed the graph: ultralytics, boxmot, opencv, or torch for images that
            are already resized and normalised.
        descriptors: give the graph a second output, which can be upgraded after `extend`.
        torchreid: the file for the backbone, as torchreid loads it.
        overwrite: replace files that exist. An earlier graph is replaced in any case.
    """
    if not (folder or onnx or torchreid) or ((consumer or descriptors) and not onnx):
        raise UserError("Say what to write: --model DIR, --onnx FILE or --torchreid FILE.")
    if onnx and consumer is None:
        raise UserError(
            "Each program prepares crops in its own way, and gets wrong features from another's "
            f"graph. Say who will feed it: --for {'|'.join(FEEDS)}."
        )
    if consumer and consumer not in FEEDS:
        raise unknown("consumer", consumer, FEEDS)
    if onnx and torchreid and expanded(onnx).resolve() == expanded(torchreid).resolve():
        raise UserError(f"--onnx and --torchreid both name {onnx}. Give each its own file.")
    embedder = as_embedder(model)
    inputs = [expanded(embedder.settings.model.weights), *embedder.registry.plugin_files]
    if folder:
        check_free(expanded(folder))
    if onnx:
        check_output(expanded(onnx), inputs, overwrite=overwrite, mark=MADE_BY.encode())
        _check_descriptors(embedder, consumer, descriptors)
    if torchreid:
        check_output(expanded(torchreid), inputs, overwrite=overwrite)
        export_backbone(embedder, expanded(torchreid))
    if folder:
        export_model(embedder, expanded(folder))
    return (
        export_onnx(embedder, expanded(onnx), consumer, descriptors) if onnx and consumer else None
    )


def export_model(embedder: Embedder, folder: Path) -> None:
    run = embedder.own_run("export --model")
    with staged(folder) as stage:
        config = write_model(stage, run, embedder.step)
        write_bytes(stage / CARD, model_card(config, run).encode())


def _check_descriptors(embedder: Embedder, consumer: str | None, descriptors: bool) -> None:
    if descriptors and embedder.module.metric is None:
        raise UserError("This model has no descriptors, and its features upgrade as they are.")
    if descriptors and consumer == "ultralytics":
        raise UserError("Ultralytics takes a graph with one output. Leave out --descriptors.")


def export_onnx(embedder: Embedder, path: Path, consumer: str, descriptors: bool) -> float:
    feed, size = FEEDS[consumer], embedder.image_size
    module = Fed(deepcopy(embedder.module).cpu(), feed, size, descriptors).eval()
    free = ("batch",) if feed.resize else ("batch", "height", "width")
    notes = {
        "preprocessing": json.dumps(feed.description(size, embedder.settings.data.test_resize)),
        "distance": embedder.distance,
        "fingerprint": embedder.fingerprint,
    }
    checks = [feed.example(count, size) for count in CHECKED_BATCH_SIZES]
    outputs = ("features", "descriptors") if descriptors else ("features",)
    graph = traced(module, feed.example(2, size), "images", free, outputs)
    if consumer == "boxmot":
        drop_shape_arithmetic(graph, checks)
    tolerance = TOLERANCE if feed.resize else RESIZING_TOLERANCE
    return write_checked(path, graph, notes, module, checks, tolerance)


def write_checked(
    path: Path,
    graph: Any,
    notes: dict[str, str],
    module: nn.Module,
    checks: list[Tensor],
    tolerance: float = TOLERANCE,
) -> float:
    for key, value in ({"format": str(ONNX_FORMAT), "made_by": MADE_BY} | notes).items():
        graph.metadata_props.add(key=key, value=value)
    content, gaps = graph.SerializeToString(), []
    session = runtime().InferenceSession(content, providers=["CPUExecutionProvider"])
    for batch in checks:
        with torch.no_grad():
            expected = module(batch)
        outputs = session.run(None, {graph.graph.input[0].name: batch.numpy()})
        wanted = expected if isinstance(expected, tuple) else (expected,)
        for found, reference in zip(map(torch.from_numpy, outputs), wanted, strict=True):
            gaps.append(((found - reference).abs().max() / reference.abs().max()).item())
    if not all(gap < tolerance for gap in gaps):
        raise TrainingError(f"ONNX Runtime differs from PyTorch by {gaps}. Nothing was written.")
    write_bytes(path, content)
    return max(gaps)
