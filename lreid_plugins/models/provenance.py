"""How the networks behind starting weights were built and fed, as far as their files tell."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from lreid_plugins._utils import UserError
from lreid_plugins.models.hub import HubModel

PARALLEL = re.compile(r"(?<![^.])(module|_orig_mod)\.")
"""What DataParallel and torch.compile put into a name."""
Normalisation = tuple[list[float], list[float]]
"""The mean and the deviation."""
STRUCTURE = ("last_stride", "stem_relu", "stem_pool", "clip_activation")
"""The settings that change what a network computes, and leave no trace in its weights."""


class Recorded(NamedTuple):
    """What a run says of its network, or a model that was exported from one."""

    network: Mapping[str, Any]
    """Settings of `model.*`."""
    image_size: tuple[int, int]

    def structure(self) -> dict[str, Any]:
        return {name: self.network[name] for name in STRUCTURE if name in self.network}


class SourceFacts(NamedTuple):
    normalisation: Normalisation | None = None
    clip_activation: str | None = None
    recorded: Recorded | None = None


def facts_beside(weights: Path) -> SourceFacts:
    """From the config.json of an exported model."""
    config = weights.with_name("config.json")
    if weights.name != "model.safetensors" or not config.is_file():
        return SourceFacts()
    content = _read(config, f"{config} is damaged. Restore it, or move the weights away from it.")
    return SourceFacts(recorded=_recorded(content))


def facts_on_the_hub(model: HubModel) -> SourceFacts:
    """From the config.json of timm or of an exported model, or from open_clip's."""
    owner, _, name = model.repository.partition("/")
    if owner == "timm" and name.endswith((".tv_in1k", ".a1_in1k", ".openai")):
        # The built-in recipes' weights are known, and need no second file when offline.
        return SourceFacts(clip_activation="quick-gelu")
    of_open_clip = _config(model, "open_clip_config.json") if "clip" in name.lower() else {}
    if "model_cfg" in of_open_clip:
        activation = "quick-gelu" if of_open_clip["model_cfg"].get("quick_gelu") else "gelu"
        return SourceFacts(_normalisation(of_open_clip.get("preprocess_cfg", {})), activation)
    config = _config(model, "config.json")
    recorded = _recorded(config)
    if recorded:
        return SourceFacts(recorded=recorded)
    facts = SourceFacts(_normalisation(config.get("pretrained_cfg", config)))
    if "_clip_" not in config.get("architecture", ""):
        return facts
    is_quick = "quickgelu" in config["architecture"]
    return facts._replace(clip_activation="quick-gelu" if is_quick else "gelu")


def _config(model: HubModel, name: str) -> dict[str, Any]:
    file = model.other_file(name)
    advice = "Download its weights, and give that file."
    return _read(file, f"The {name} of {model.repository} is damaged. {advice}") if file else {}


def _read(file: Path, if_damaged: str) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(if_damaged) from error


def _recorded(config: Mapping[str, Any]) -> Recorded | None:
    """None unless `export --model` wrote it."""
    if not {"fingerprint", "network", "image_size"} <= config.keys():
        return None
    return Recorded(config["network"], tuple(config["image_size"]))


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


def clip_of(state: Mapping[str, Tensor], facts: SourceFacts) -> dict[str, Any]:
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
