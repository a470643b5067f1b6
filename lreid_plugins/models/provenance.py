"""How other people's networks were built and fed, as far as their weights or their hub tell."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from lreid_plugins._utils import UserError
from lreid_plugins.models.hub import HubModel

PARALLEL = re.compile(r"(?<![^.])(module|_orig_mod)\.")
"""What DataParallel and torch.compile put into a name."""
Normalisation = tuple[list[float], list[float]]
"""The mean and the deviation."""


class HubFacts(NamedTuple):
    normalisation: Normalisation | None = None
    clip_activation: str | None = None


def facts_on_the_hub(model: HubModel) -> HubFacts:
    """From timm's config.json or open_clip's."""
    owner, _, name = model.repository.partition("/")
    if owner == "timm" and name.endswith((".tv_in1k", ".a1_in1k", ".openai")):
        # The built-in recipes' weights are known, and need no second file when offline.
        return HubFacts(clip_activation="quick-gelu")
    of_open_clip = _config(model, "open_clip_config.json") if "clip" in name.lower() else {}
    if "model_cfg" in of_open_clip:
        activation = "quick-gelu" if of_open_clip["model_cfg"].get("quick_gelu") else "gelu"
        return HubFacts(_normalisation(of_open_clip.get("preprocess_cfg", {})), activation)
    of_timm = _config(model, "config.json")
    facts = HubFacts(_normalisation(of_timm.get("pretrained_cfg", of_timm)))
    if "_clip_" not in of_timm.get("architecture", ""):
        return facts
    is_quick = "quickgelu" in of_timm["architecture"]
    return facts._replace(clip_activation="quick-gelu" if is_quick else "gelu")


def _config(model: HubModel, name: str) -> dict[str, Any]:
    file = model.other_file(name)
    try:
        return dict(json.loads(file.read_bytes())) if file else {}
    except (ValueError, TypeError) as error:
        raise UserError(
            f"The {name} of {model.repository} is damaged. Download its weights, and give that "
            "file."
        ) from error


def _normalisation(config: Mapping[str, Any]) -> Normalisation | None:
    return (config["mean"], config["std"]) if {"mean", "std"} <= config.keys() else None


def resnet_of(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """The settings of the code bases that are known by their keys."""
    names = {PARALLEL.sub("", name) for name in state}
    if any(name.startswith(("heads.bottleneck.", "heads.bnneck.")) for name in names):
        return {"last_stride": 1, "stem_pool": "ceil"}  # fast-reid.
    if {"base.conv1.weight", "bottleneck.weight"} <= names:  # The strong baseline.
        return {"last_stride": 1, "stem_relu": any(".IN." in name for name in names)}
    return {}


def clip_of(state: Mapping[str, Tensor], facts: HubFacts) -> dict[str, Any]:
    """The settings that a CLIP's weights were trained with."""
    state = {PARALLEL.sub("", name): tensor for name, tensor in state.items()}
    if "image_encoder.class_embedding" in state:  # CLIP-ReID.
        return {"normalisation": "half"}
    if facts.clip_activation:
        return {"clip_activation": facts.clip_activation}
    # OpenAI released half precision. open_clip's own models were trained in full, with GELU.
    filters = state.get("visual.conv1.weight")
    if filters is not None and not filters.half().to(filters.dtype).equal(filters):
        return {"clip_activation": "gelu"}
    return {}
