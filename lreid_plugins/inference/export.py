"""A step's model in forms that need no lreid_plugins: ONNX, and a torchreid state dict."""

import json
import logging
import warnings
from pathlib import Path

import torch

from lreid_plugins._utils import TrainingError, UserError, write_bytes
from lreid_plugins._utils.files import atomic
from lreid_plugins.config.settings import ModelSettings
from lreid_plugins.data.loading.augment import MEAN, STD
from lreid_plugins.inference.embedder import Embedder
from lreid_plugins.models.backbones import FeatureMaps
from lreid_plugins.store.records import ONNX_FORMAT

log = logging.getLogger(__name__)

CHECKED_BATCH_SIZES = (1, 3)
TOLERANCE = 1e-3


def export_onnx(embedder: Embedder, path: Path) -> float:
    """Write it only if ONNX Runtime agrees with PyTorch. Returns the largest relative gap."""
    try:
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ImportError as error:
        raise UserError('Export needs the extra: pip install ".[onnx]" in the checkout.') from error

    module, generator = embedder.module.cpu(), torch.Generator().manual_seed(0)

    def images(count: int) -> torch.Tensor:
        return torch.randn(count, 3, *embedder.image_size, generator=generator)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporter warns about its own internals.
        program = torch.onnx.export(
            module,
            (images(2),),
            input_names=["images"],
            output_names=["features"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # These hold stack traces, with the paths of this machine.
        del node.metadata_props[:]
    preprocessing = {
        "height": embedder.image_size[0],
        "width": embedder.image_size[1],
        "resize": "bicubic",
        "channels": "rgb",
        "layout": "NCHW",
        "scale": 1 / 255,
        "mean": MEAN,
        "std": STD,
    }
    onnx.helper.set_model_props(
        model,
        {
            "format": str(ONNX_FORMAT),
            "preprocessing": json.dumps(preprocessing),
            "distance": embedder.distance,
            "fingerprint": embedder.fingerprint,
        },
    )
    content = model.SerializeToString()
    runtime = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    gaps = []
    for batch in map(images, CHECKED_BATCH_SIZES):
        with torch.no_grad():
            expected = module(batch)
        found = torch.from_numpy(runtime.run(None, {"images": batch.numpy()})[0])
        gaps.append(((found - expected).abs().max() / expected.abs().max()).item())
    if not all(gap < TOLERANCE for gap in gaps):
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
