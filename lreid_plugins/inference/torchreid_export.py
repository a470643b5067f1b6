"""A backbone as a file that torchreid's stock network loads, if that then follows the run."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins._utils import UserError, torchreid_parts
from lreid_plugins._utils.files import atomic
from lreid_plugins.inference.embedder import Embedder
from lreid_plugins.models.network import Embedding
from lreid_plugins.models.torchreid_backbones import FeatureMaps

LEAST_COSINE = 0.9999


@torch.no_grad()
def export_backbone(embedder: Embedder, path: Path) -> None:
    """For torchreid.utils.load_pretrained_weights."""
    model, name = embedder.module.network, embedder.settings.model.backbone
    if model is None or not isinstance(model.backbone, FeatureMaps):
        raise UserError(f"torchreid has no model {name}. Export with --onnx instead.")
    stock = torchreid_parts.build_model(name).eval()
    weights = {key: value.cpu().contiguous() for key, value in model.backbone.state_dict().items()}
    weights |= _passing_through(stock)
    stock.load_state_dict(weights, strict=False)

    images = torch.randn(2, 3, *embedder.image_size, generator=torch.Generator().manual_seed(0))
    on_device = images.to(embedder.device)
    # torchreid's networks have no neck, so the plain feature is the one from before it.
    is_plain = type(embedder.module.descriptor) is Embedding
    ours = (model.outputs(on_device).pooled if is_plain else embedder.module(on_device)).cpu()
    theirs = stock(images)
    fits = ours.shape[1] == model.width <= theirs.shape[1]
    if not fits or not F.cosine_similarity(ours, theirs[:, : model.width]).min() > LEAST_COSINE:
        raise UserError(
            f"torchreid's {name} would not give this run's features, since its method or its "
            "recipe changes the network, its pooling or its metric. Export with --onnx instead."
        )
    with atomic(path) as file:
        torch.save({"state_dict": weights}, file)


def _passing_through(stock: nn.Module) -> dict[str, Tensor]:
    """OSNet ends in a layer that a run leaves out. These weights make it change nothing."""
    last = getattr(stock, "fc", None)
    if not isinstance(last, nn.Sequential):
        return {}
    for layer in last:
        if isinstance(layer, nn.Linear):
            nn.init.eye_(layer.weight)
            nn.init.zeros_(layer.bias)
        elif isinstance(layer, nn.BatchNorm1d):
            layer.reset_parameters()
    return last.state_dict(prefix="fc.")
