"""Starting weights, from a model hub or a file. Weights that do not fit are an error."""

import re
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

import numpy as np
import torch
from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from safetensors.torch import load_file
from torch import Tensor, nn

from lreid_plugins._utils import UserError, expanded
from lreid_plugins.models.legacy_weights import is_legacy, read_legacy
from lreid_plugins.models.timm_backbones import TimmBackbone

HUB_FILE = "model.safetensors"
HUB_PATIENCE = 8
FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")
HEAD_PREFIXES = ("fc.", "classifier.")
PARALLEL = re.compile(r"^((module|_orig_mod)\.)+")
"""What DataParallel and torch.compile put before a name."""
HOLDERS = ("backbone.", "base.", "model.")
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
    own = backbone.state_dict()
    state = _unwrapped(_read(_locate(source)), own)
    if isinstance(backbone, TimmBackbone):
        state = backbone.adapt_weights(state)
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


def _unwrapped(state: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The backbone's part of a whole model. What lies beside it, such as a neck, is left out."""
    state = {k if k in own else PARALLEL.sub("", k): v for k, v in state.items()}
    for holder in HOLDERS if not state.keys() & own.keys() else ():
        if inner := {k.removeprefix(holder): v for k, v in state.items() if k.startswith(holder)}:
            return _unwrapped(inner, own)
    return state


def _locate(source: str) -> Path:
    path = expanded(source)
    if path.is_file():
        return path
    if path.is_dir():
        raise UserError(f"model.weights: {source} is a folder, and not a run's. Give a file in it.")
    if source.lower().endswith(FILE_SUFFIXES) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise UserError(
            f"model.weights: there is no file {source}. Give an existing file, a hub id such as "
            "timm/resnet18.a1_in1k, imagenet or none."
        )
    cached = try_to_load_from_cache(source, HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        _ask_hub(source).result(timeout=HUB_PATIENCE)
        return Path(hf_hub_download(source, HUB_FILE))
    except Exception as error:  # The hub's client raises many kinds, and the advice is the same.
        raise UserError(
            f"The weights {source} are not cached, and the hub did not supply them "
            f"({type(error).__name__}). On a machine with a network, download\n"
            f"  https://huggingface.co/{source}/resolve/main/{HUB_FILE}\n"
            "then put the file anywhere and pass --set model.weights=FILE."
        ) from error


def _ask_hub(source: str) -> Future[object]:
    """Ask on a thread that can be abandoned: offline, the client's retries take minutes."""
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(get_hf_file_metadata(hf_hub_url(source, HUB_FILE)))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()
    return answer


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
