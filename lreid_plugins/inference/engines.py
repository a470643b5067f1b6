"""An Embedder's engine. Its graph takes seconds to build, so the run keeps it."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lreid_plugins._utils import PathLike, TrainingError, UserError, expanded, shuffled, unknown
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.data.loading.images import open_image, to_tensor
from lreid_plugins.data.readers.listing import walk_images
from lreid_plugins.models.onnx_engine import Engine, graph_of, quantised
from lreid_plugins.store.features import read_arrays, write_arrays

ENGINES = ("torch", "onnx", "onnx-int8")
CALIBRATION_IMAGES = 128


def check_engine(engine: str | None, device: str | None, calibration: PathLike | None) -> None:
    if engine is not None and engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    if engine not in (None, "torch") and str(device) not in ("None", "auto", "cpu"):
        raise UserError(
            f"The engine {engine} runs on the CPU. Leave out the device, or the engine."
        )
    if (engine == "onnx-int8") != bool(calibration):
        raise UserError("The engine onnx-int8 and --calibration, a folder of crops, go together.")


def calibration_images(folder: PathLike, size: tuple[int, int]) -> Tensor:
    chosen = shuffled(walk_images(expanded(folder)), "calibration")[:CALIBRATION_IMAGES]
    if not chosen:
        raise UserError(f"{folder} holds no images to calibrate on. Give a folder of crops.")
    return torch.stack([to_tensor(open_image(expanded(folder) / name), size) for name in chosen])


def kept_engine(
    module: nn.Module, size: tuple[int, int], crops: Tensor | None, file: Path
) -> Engine:
    """With `crops` to calibrate on, it is in 8 bits."""
    with suppress(UserError):
        return Engine(read_arrays(file)["graph"].tobytes())
    graph = graph_of(module, size)
    if crops is not None:
        graph = quantised(graph, normalise(crops))
    with suppress(TrainingError):  # The run may be read-only.
        write_arrays(file, graph=np.frombuffer(graph, np.uint8))
    return Engine(graph)
