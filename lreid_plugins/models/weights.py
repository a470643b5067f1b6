"""Starting weights, from a model hub or a file. Weights that do not fit are an error."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from lreid_plugins._utils import UserError, expanded
from lreid_plugins.config.settings import ModelSettings
from lreid_plugins.models.hub import HUB_ID, hub_file
from lreid_plugins.models.legacy_weights import is_legacy, read_legacy
from lreid_plugins.models.timm_backbones import TimmBackbone

HUB_FILES = ("model.safetensors", "open_clip_model.safetensors")
FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")
HEAD_PREFIXES = ("fc.", "classifier.")
PARALLEL = re.compile(r"(?<![^.])(module|_orig_mod)\.")
"""What DataParallel and torch.compile put into a name."""
# torchreid's checkpoints hold their rank-1 as a NumPy scalar. These rebuild one and run no code.
_SCALAR = np.float32().__reduce__()[0]
NUMPY_SCALARS: list = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8", "bool")),
]


def load_weights(backbone: nn.Module, source: str) -> None:
    """Fill the module `backbone` from `source`, as `model.weights` takes it.

    A classifier there is ignored, and no code is run.
    """
    _fill(backbone, read_weights(source, backbone), source)


def read_weights(source: str, backbone: nn.Module) -> dict[str, Tensor]:
    return _read(_locate(source, backbone))


def load_starting_weights(backbone: nn.Module, source: str, settings: ModelSettings) -> None:
    """As `load_weights`, but those of a network that was built otherwise are refused."""
    state = read_weights(source, backbone)
    if hasattr(backbone, "layer4"):
        check_built_alike(source, _network_of(state), settings)
    _fill(backbone, state, source)


def check_built_alike(source: str, theirs: Mapping[str, Any], settings: ModelSettings) -> None:
    """A stride or a stem has no weights, so a wrong one would load without any error."""
    unstated = {name: v for name, v in theirs.items() if name not in settings.model_fields_set}
    flags = [
        f"--set model.{name}={str(value).lower()}"
        for name, value in unstated.items()
        if getattr(settings, name) != value
    ]
    if flags:
        raise UserError(
            f"The weights {source} come from a network that is built otherwise than this one. "
            f"Pass {' '.join(flags)}, or state the values that you want."
        )


def _network_of(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """How the code bases that are known by their keys build a ResNet."""
    names = {PARALLEL.sub("", name) for name in state}
    if any(name.startswith(("heads.bottleneck.", "heads.bnneck.")) for name in names):
        return {"last_stride": 1, "stem_pool": "ceil"}  # fast-reid.
    if {"base.conv1.weight", "bottleneck.weight"} <= names:  # The strong baseline.
        return {"last_stride": 1, "stem_relu": any(".IN." in name for name in names)}
    return {}


def _fill(backbone: nn.Module, state: dict[str, Tensor], source: str) -> None:
    own = backbone.state_dict()
    if isinstance(backbone, TimmBackbone):
        inner = backbone.network.state_dict()
        state = backbone.adapt_weights(_unwrapped(_unwrapped(state, own), inner, but=own), source)
    else:
        state = _unwrapped(state, own)
    state = {k: v for k, v in state.items() if k in own or not k.startswith(HEAD_PREFIXES)}
    missing = [k for k in own if k not in state and not k.endswith("num_batches_tracked")]
    misfits = {
        "missing": missing,
        "of another shape": [k for k in own if k in state and state[k].shape != own[k].shape],
        "left over": [k for k in state if k not in own],
    }
    if any(misfits.values()):
        counts = "; ".join(f"{len(k)} {what}, such as {k[0]}" for what, k in misfits.items() if k)
        raise UserError(
            f"The weights {source} do not fit the backbone. Tensors: {counts}. Set model.weights "
            "to weights made for model.backbone, to imagenet, or to none for a random start."
        )
    backbone.load_state_dict(own | state)


def _unwrapped(
    state: dict[str, Tensor], own: Mapping[str, Tensor], but: Mapping[str, Tensor] | None = None
) -> dict[str, Tensor]:
    """The backbone's part of a whole model. What lies beside it, such as a neck, is left out.

    A state that has the names of `own` or of `but` stays as it is.
    """
    state = {name if name in own else PARALLEL.sub("", name): v for name, v in state.items()}
    if state.keys() & {*own, *(but or ())}:
        return state
    prefixes = Counter(
        name[: dot.end()]
        for name in state
        for dot in re.finditer(r"\.", name)
        if name[dot.end() :] in own
    )
    fitting = [prefix for prefix, count in prefixes.items() if count > len(own) / 2]
    if len(fitting) > 1:
        raise UserError(
            f"These weights hold a network under each of {' and '.join(fitting)}. Save the one "
            "that you want on its own."
        )
    if not fitting:
        return state
    return {k.removeprefix(fitting[0]): v for k, v in state.items() if k.startswith(fitting[0])}


def _locate(source: str, backbone: nn.Module) -> Path:
    path = expanded(source)
    if path.is_file():
        return path
    if path.is_dir():
        raise UserError(f"model.weights: {source} is a folder, and not a run's. Give a file in it.")
    if source.lower().endswith(FILE_SUFFIXES) or not re.fullmatch(HUB_ID, source):
        raise UserError(
            f"model.weights: there is no file {source}. Give an existing file, a hub id such as "
            "timm/resnet18.a1_in1k, imagenet or none."
        )
    flags = "--set model.weights=FILE"
    if type(backbone) is TimmBackbone and backbone.tagged:
        flags += f" --set model.backbone=timm/{backbone.tagged}"
    return hub_file(source, HUB_FILES, f"then put the file anywhere and pass {flags}.")


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        if is_legacy(path):
            content = read_legacy(path)
        else:
            with torch.serialization.safe_globals(NUMPY_SCALARS):
                content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"Cannot read the weights in {path} ({type(error).__name__}). The file is damaged, or "
            "holds more than tensors and would run code. Save a plain state dict or safetensors."
        ) from error
    for wrapper in ("state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds no state dict. Save the network's state_dict().")
    return {k: v for k, v in content.items() if isinstance(v, Tensor)}
