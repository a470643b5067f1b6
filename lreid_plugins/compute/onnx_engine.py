"""Running a module in ONNX Runtime on the CPU, in float32 or in 8 bits."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lreid_plugins._utils import TrainingError, UserError, write_bytes
from lreid_plugins._utils.threads import in_threads, thread_count

OPSET = 18
"""ONNX Runtime 1.23, which BoxMOT installs, has no CUDA kernel for later ones' Pad."""
WEIGHT_BYTES_PER_PIXEL = 160
"""Few images at once keep activations in a core's cache, but each pass reads all the weights."""


def runtime() -> Any:
    try:
        import onnx  # noqa: F401
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ImportError as error:
        raise UserError('ONNX needs the extra: pip install ".[onnx]" in the checkout.') from error
    return onnxruntime


def traced(
    module: nn.Module,
    example: Tensor,
    name: str,
    free: tuple[str, ...],
    outputs: Sequence[str] = ("features",),
) -> Any:
    """The model's proto. `free` names the leading axes that may have any length."""
    runtime()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporter warns about its own internals.
        program = torch.onnx.export(
            module,
            (example,),
            input_names=[name],
            output_names=list(outputs),
            dynamic_shapes=(
                {axis: torch.export.Dim(axis_name) for axis, axis_name in enumerate(free)},
            ),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # These hold stack traces, with the paths of this machine.
        del node.metadata_props[:]
    return model


def graph_of(module: nn.Module, size: Sequence[int]) -> bytes:
    return traced(module, torch.zeros(2, 3, *size), "images", ("batch",)).SerializeToString()


def quantised(graph: bytes, calibration: Tensor) -> bytes:
    """With the convolutions, and what lies between them, in 8 bits. The readout stays in 32."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load_from_string(graph)
    last = max((n for n, node in enumerate(model.graph.node) if node.op_type == "Conv"), default=0)
    feeds = ({"images": images.contiguous().numpy()} for images in calibration.split(4))
    with TemporaryDirectory() as folder:
        quantization.quantize_static(
            model,
            file := Path(folder, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
            nodes_to_exclude=[node.name for node in model.graph.node[last + 4 :]],
            per_channel=True,
            reduce_range=True,  # Without VNNI, a CPU's products of 8-bit weights would overflow.
            activation_type=quantization.QuantType.QUInt8,
        )
        return file.read_bytes()


class Engine:
    """Each thread takes a few whole images, which is faster than all sharing each layer."""

    def __init__(self, graph: bytes) -> None:
        options = runtime().SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = runtime().InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._pixels_at_once = len(graph) // WEIGHT_BYTES_PER_PIXEL

    def __call__(self, images: Tensor) -> Tensor:
        fitting = self._pixels_at_once // images[0, 0].numel()
        count = max(1, min(fitting, len(images) // thread_count()))
        pieces = [piece.numpy() for piece in images.split(count)]
        return torch.from_numpy(np.concatenate(list(in_threads(self._run, pieces))))

    def _run(self, images: NDArray[Any]) -> NDArray[Any]:
        return self.session.run(None, {"images": np.ascontiguousarray(images)})[0]


class Engines:
    """Traces a module, and again when its weights have changed.

    A graph takes seconds to build, so it is kept in `folder`, if that is given and can be written
    to. With normalised images as `calibration`, it is in 8 bits.
    """

    def __init__(self, folder: Path | None = None, calibration: Tensor | None = None) -> None:
        runtime()
        self.folder, self.calibration = folder, calibration
        self._known: dict[Any, Engine] = {}

    def __call__(self, module: nn.Module, images: Tensor) -> Tensor:
        # Weights that are being trained change in place. Those of a kept graph never do.
        tensors = () if self.folder else (*module.parameters(), *module.buffers())
        key = type(module), images.shape[2:], tuple(tensor.sum().item() for tensor in tensors)
        if key not in self._known:
            self._known = dict(list(self._known.items())[-1:])  # A model and the one before it.
            self._known[key] = self._engine(module, images.shape[2:])
        return self._known[key](images)

    def _engine(self, module: nn.Module, size: Sequence[int]) -> Engine:
        file = self.folder and self.folder / f"engine-{type(module).__name__}.onnx"
        if file:
            with suppress(Exception):  # It is absent or damaged. The runtime has many errors.
                return Engine(file.read_bytes())
        graph = graph_of(module, size)
        if self.calibration is not None:
            graph = quantised(graph, self.calibration)
        if file:
            with suppress(TrainingError):
                write_bytes(file, graph)
        return Engine(graph)
