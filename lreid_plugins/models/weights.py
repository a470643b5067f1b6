"""Starting weights, from a model hub or a file. Weights that do not fit are an error."""

import re
import zipfile
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from lreid_plugins._utils import UserError, expanded
from lreid_plugins.config.settings import ModelSettings
from lreid_plugins.data.loading.augment import MEAN, STD
from lreid_plugins.models.clip import ClipBackbone
from lreid_plugins.models.hub import HubModel, is_hub_id
from lreid_plugins.models.legacy_weights import is_legacy, read_legacy
from lreid_plugins.models.provenance import (
    PARALLEL,
    Normalisation,
    Recorded,
    clip_of,
    facts_beside,
    facts_on_the_hub,
    resnet_of,
)
from lreid_plugins.models.timm_backbones import PREFIX, TimmBackbone, differ_in_activation

HUB_FILES = ("model.safetensors", "open_clip_model.safetensors")
FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")
HEAD_PREFIXES = ("fc.", "classifier.")
LFS_POINTER = b"version https://git-lfs"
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
    model = _on_the_hub(source, backbone)
    return _read(model.file if model else expanded(source))


def load_starting_weights(
    backbone: nn.Module, source: str, settings: ModelSettings, recorded: Recorded | None = None
) -> str | None:
    """As `load_weights`, but those of a network that was built otherwise are refused.

    For weights from a hub, it returns ID@COMMIT.
    """
    model, state = _on_the_hub(source, backbone), read_weights(source, backbone)
    facts = facts_on_the_hub(model) if model else facts_beside(expanded(source))
    recorded = recorded or facts.recorded
    if recorded:
        _follow(recorded, backbone, source, settings)
    if hasattr(backbone, "layer4"):
        _check_built_alike(source, resnet_of(state), settings)
    if isinstance(backbone, ClipBackbone):
        _check_built_alike(source, clip_of(state, facts), settings)
    if facts.normalisation and settings.normalisation == "as-trained":
        _normalise_as(backbone, facts.normalisation, source)
    _fill(backbone, state, source)
    return model.pinned if model else None


def _follow(recorded: Recorded, backbone: nn.Module, source: str, settings: ModelSettings) -> None:
    _check_built_alike(source, recorded.structure(), settings)
    if not isinstance(backbone, TimmBackbone):
        return
    theirs = recorded.network["backbone"]
    if differ_in_activation(PREFIX + backbone.name, theirs):
        raise UserError(
            f"The weights {source} were trained with another activation than this backbone's. "
            f"Pass --set model.backbone={theirs}."
        )
    backbone.trained_size = recorded.image_size


def _normalise_as(backbone: nn.Module, normalisation: Normalisation, source: str) -> None:
    if isinstance(backbone, TimmBackbone):
        backbone.normalise_as(*normalisation)
    elif not np.allclose(normalisation, (MEAN, STD), atol=1e-3):
        raise UserError(
            f"{source} was trained on images of the mean {normalisation[0]} and the deviation "
            f"{normalisation[1]}, which only timm's backbones follow. Set model.backbone=timm/NAME."
        )


def _check_built_alike(source: str, theirs: Mapping[str, Any], settings: ModelSettings) -> None:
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


def _fill(backbone: nn.Module, state: dict[str, Tensor], source: str) -> None:
    expected = backbone.state_dict()
    if isinstance(backbone, TimmBackbone):
        inner = backbone.network.state_dict()
        state = backbone.adapt_weights(
            _unwrapped(_unwrapped(state, expected), inner, but=expected), source
        )
    else:
        state = _unwrapped(state, expected)
    state = {k: v for k, v in state.items() if k in expected or not k.startswith(HEAD_PREFIXES)}
    missing = [k for k in expected if k not in state and not k.endswith("num_batches_tracked")]
    misfits = {
        "missing": missing,
        "of another shape": [
            k for k in expected if k in state and state[k].shape != expected[k].shape
        ],
        "left over": [k for k in state if k not in expected],
    }
    if any(misfits.values()):
        counts = "; ".join(f"{len(k)} {what}, such as {k[0]}" for what, k in misfits.items() if k)
        raise UserError(
            f"The weights {source} do not fit the backbone. Tensors: {counts}. Set model.weights "
            "to weights made for model.backbone, to imagenet, or to none for a random start."
        )
    backbone.load_state_dict(expected | state)


def _unwrapped(
    state: dict[str, Tensor],
    expected: Mapping[str, Tensor],
    but: Mapping[str, Tensor] | None = None,
) -> dict[str, Tensor]:
    """The backbone's part of a whole model. What lies beside it, such as a neck, is left out.

    A state that has the names of `own` or of `but` stays as it is.
    """
    state = {name if name in expected else PARALLEL.sub("", name): v for name, v in state.items()}
    if state.keys() & {*expected, *(but or ())}:
        return state
    prefixes = Counter(
        name[: dot.end()]
        for name in state
        for dot in re.finditer(r"\.", name)
        if name[dot.end() :] in expected
    )
    fitting = [prefix for prefix, count in prefixes.items() if count > len(expected) / 2]
    if len(fitting) > 1:
        raise UserError(
            f"These weights hold a network under each of {' and '.join(fitting)}. Save the one "
            "that you want on its own."
        )
    if not fitting:
        return state
    return {k.removeprefix(fitting[0]): v for k, v in state.items() if k.startswith(fitting[0])}


def _on_the_hub(source: str, backbone: nn.Module) -> HubModel | None:
    """None for a file."""
    path = expanded(source)
    if path.is_file():
        return None
    if path.is_dir():
        raise UserError(f"model.weights: {source} is a folder, and not a run's. Give a file in it.")
    if source.lower().endswith(FILE_SUFFIXES) or not is_hub_id(source):
        raise UserError(
            f"model.weights: there is no file {source}. Give an existing file, a hub id such as "
            "timm/resnet18.a1_in1k, imagenet or none."
        )
    flags = "--set model.weights=FILE"
    if type(backbone) is TimmBackbone and backbone.tagged:
        flags += f" --set model.backbone=timm/{backbone.tagged}"
    return HubModel(source, HUB_FILES, f"then put the file anywhere and pass {flags}.")


def _check_holds_plain_weights(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise UserError(
                f"{path} is a pointer of Git LFS, and not the weights. Fetch them with `git lfs "
                "pull`."
            )
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise UserError(
                f"{path} is a TorchScript program, which would run code. For OpenAI's CLIP, set "
                "model.weights=timm/vit_base_patch16_clip_224.openai. Otherwise save its "
                "state_dict()."
            )


def _read(path: Path) -> dict[str, Tensor]:
    _check_holds_plain_weights(path)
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
