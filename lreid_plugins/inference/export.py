"""A step's model in forms that need no lreid_plugins: ONNX, and a torchreid state dict."""

import json
import logging
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins._utils import PathLike, TrainingError, UserError, expanded, unknown, write_bytes
from lreid_plugins._utils.files import atomic
from lreid_plugins.config.settings import ModelSettings
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.onnx_graph import FEEDS, PLAIN, Fed
from lreid_plugins.models.backbones import FeatureMaps
from lreid_plugins.models.onnx_engine import runtime, traced
from lreid_plugins.store.outputs import check_output
from lreid_plugins.store.records import ONNX_FORMAT

log = logging.getLogger(__name__)

CHECKED_BATCH_SIZES = (1, 3)
TOLERANCE = 1e-3
RESIZING_TOLERANCE = 2e-2
"""Where the graph rounds resized pixels, two runtimes may round a few of them differently."""


def export(
    model: ModelLike,
    *,
    onnx: PathLike | None = None,
    consumer: str | None = None,
    torchreid: PathLike | None = None,
) -> float | None:
    """Write a model's files. Returns the largest relative gap of ONNX Runtime to PyTorch.

    Args:
        model: a run's folder, or an `Embedder` for another step.
        onnx: the file for the whole test-time model. It is written only if that gap is small.
        consumer: ultralytics, boxmot or opencv: the graph takes images as they feed them.
            Default: it takes resized and normalised ones.
        torchreid: the file for the backbone, as torchreid loads it.
    """
    if not (onnx or torchreid) or (consumer and not onnx):
        raise UserError("Say what to write: --onnx FILE, --torchreid FILE, or both.")
    if consumer and consumer not in FEEDS:
        raise unknown("consumer", consumer, FEEDS)
    files = [expanded(file) for file in (onnx, torchreid) if file]
    if len({file.resolve() for file in files}) < len(files):
        raise UserError(f"--onnx and --torchreid both name {onnx}. Give each its own file.")
    embedder = as_embedder(model)
    inputs = [expanded(embedder.run.settings.model.weights), *embedder.run.registry.plugin_files]
    for file in files:
        check_output(file, inputs)
    if torchreid:
        export_backbone(embedder, files[-1])
    return export_onnx(embedder, files[0], consumer) if onnx else None


def export_onnx(embedder: Embedder, path: Path, consumer: str | None = None) -> float:
    feed, size = FEEDS[consumer] if consumer else PLAIN, embedder.image_size
    module = Fed(deepcopy(embedder.module).cpu(), feed, size).eval()
    free = ("batch",) if feed.resize else ("batch", "height", "width")
    notes = {
        "preprocessing": json.dumps(feed.description(size)),
        "distance": embedder.distance,
        "fingerprint": embedder.fingerprint,
    }
    checks = [feed.example(count, size) for count in CHECKED_BATCH_SIZES]
    graph = traced(module, feed.example(2, size), "images", free)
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
    for key, value in ({"format": str(ONNX_FORMAT)} | notes).items():
        graph.metadata_props.add(key=key, value=value)
    content, gaps = graph.SerializeToString(), []
    session = runtime().InferenceSession(content, providers=["CPUExecutionProvider"])
    for batch in checks:
        with torch.no_grad():
            expected = module(batch)
        found = torch.from_numpy(session.run(None, {graph.graph.input[0].name: batch.numpy()})[0])
        gaps.append(((found - expected).abs().max() / expected.abs().max()).item())
    if not all(gap < tolerance for gap in gaps):
        raise TrainingError(f"ONNX Runtime differs from PyTorch by {gaps}. Nothing was written.")
    write_bytes(path, content)
    return max(gaps)


def export_backbone(embedder: Embedder, path: Path) -> None:
    """For torchreid.utils.load_pretrained_weights."""
    backbone, settings = embedder.trainer.model.backbone, embedder.run.settings.model
    if not isinstance(backbone, FeatureMaps):
        raise UserError(f"torchreid has no model {settings.backbone}. Export with --onnx instead.")
    stock = ModelSettings()
    changes = [
        f"model.{name}={getattr(settings, name)}"
        for name in ("last_stride", "stem_relu", "stem_pool")
        if getattr(settings, name) != getattr(stock, name)
    ]
    changes += [m.name for m in embedder.trainer.reid.methods if "network" in m.replaces]
    if changes:
        log.warning(
            "This network was changed by %s. torchreid's stock %s gives other features unless it "
            "is changed to match.",
            ", ".join(changes),
            settings.backbone,
        )
    weights = {name: value.cpu().contiguous() for name, value in backbone.state_dict().items()}
    with atomic(path) as file:
        torch.save({"state_dict": weights}, file)
