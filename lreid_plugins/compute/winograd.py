"""3×3 convolutions by Winograd's minimal filtering, which torch lacks on a CPU.

A 4×4 tile of outputs takes 36 multiplications for each pair of channels instead of 144 (Lavin and
Gray, CVPR 2016). In float32, results differ from torch's by about 3 parts in a million.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight
from torch.overrides import TorchFunctionMode

# Below these sizes, the transforms cost more than they save.
MIN_CHANNELS = 64
MIN_POSITIONS = 256
# For a tile's side: the one-dimensional transforms of the input, the kernel and the output.
TRANSFORMS: dict[int, tuple[Any, ...]] = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}


def _tile(height: int, width: int) -> tuple[int, int]:
    return (2 if height % 4 else 4), (2 if width % 4 else 4)


@cache
def _transforms(tall: int, wide: int) -> list[Tensor]:
    """The same three for a whole tile, as matrices over its flattened positions."""
    pairs = zip(TRANSFORMS[tall], TRANSFORMS[wide], strict=True)
    return [torch.kron(*(torch.tensor(m, dtype=torch.float32) for m in pair)) for pair in pairs]


def _each(transform: Tensor, items: Tensor) -> Tensor:
    """Many small products stay in the cache. One large one took up to six times as long."""
    return torch.bmm(transform.expand(len(items), -1, -1), items)


class _Convolution(torch.autograd.Function):
    """Stride 1 and padding 1, on even sides. Inside, channels come last."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        tall, wide = _tile(height, width)
        of_input, of_kernel, of_output = _transforms(tall, wide)
        padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        patches = padded.unfold(1, tall + 2, tall).unfold(2, wide + 2, wide).movedim(3, 5)
        tiles = _each(of_input, patches.reshape(-1, len(of_input), channels)).transpose(0, 1)
        kernels = _each(of_kernel, weight.flatten(2).mT).transpose(0, 1)
        ctx.save_for_backward(images, weight, tiles, kernels)
        outputs = _each(of_output, (tiles @ kernels.mT).transpose(0, 1))
        outputs = outputs.view(count, height // tall, width // wide, tall, wide, -1).transpose(2, 3)
        # Detached, since autograd forbids changing a view in place, as a ReLU may.
        return outputs.reshape(count, height, width, -1).permute(0, 3, 1, 2).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        images, weight, tiles, kernels = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative cannot pass through the saved tiles.
            return (
                conv2d_input(images.shape, weight, gradient, padding=1),
                conv2d_weight(images, weight.shape, gradient, padding=1),
            )
        count, channels, height, width = images.shape
        tall, wide = _tile(height, width)
        of_input, of_kernel, of_output = _transforms(tall, wide)
        rows, columns = height // tall, width // wide
        outputs = gradient.permute(0, 2, 3, 1).reshape(count, rows, tall, columns, wide, -1)
        outputs = outputs.transpose(2, 3).reshape(-1, tall * wide, len(weight))
        products = _each(of_output.T, outputs).transpose(0, 1)
        for_images = for_weight = None
        if ctx.needs_input_grad[0]:
            patches = _each(of_input.T, (products @ kernels).transpose(0, 1))
            for_images = _overlap(patches.view(count, rows, columns, tall + 2, wide + 2, channels))
        if ctx.needs_input_grad[1]:
            flat = _each(of_kernel.T, (products.mT @ tiles).transpose(0, 1))
            for_weight = flat.mT.unflatten(2, (3, 3))
        return for_images, for_weight


def _overlap(patches: Tensor) -> Tensor:
    """Lay the patches out as images, adding where neighbours share their two-pixel borders."""
    patches = patches.transpose(2, 3)
    count, rows, tall, columns, wide, channels = patches.shape
    tall, wide = tall - 2, wide - 2
    canvas = patches.new_zeros(count, rows + 1, tall, columns + 1, wide, channels)
    canvas[:, :-1, :, :-1] = patches[:, :, :tall, :, :wide]
    canvas[:, 1:, :2, :-1].add_(patches[:, :, tall:, :, :wide])
    canvas[:, :-1, :, 1:, :2].add_(patches[:, :, :tall, :, wide:])
    canvas[:, 1:, :2, 1:, :2].add_(patches[:, :, tall:, :, wide:])
    images = canvas.flatten(3, 4).flatten(1, 2)[:, 1 : rows * tall + 1, 1 : columns * wide + 1]
    return images.contiguous().permute(0, 3, 1, 2)


def _pays(images: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> bool:
    return (
        bias is None
        and geometry == ((1, 1), (1, 1), (1, 1), 1)  # Stride, padding, dilation and groups.
        and weight.shape[2:] == (3, 3)
        and min(weight.shape[:2]) >= MIN_CHANNELS
        and images.is_cpu
        and images.dtype == torch.float32
        and images.ndim == 4
        and images.shape[2] % 2 == images.shape[3] % 2 == 0
        and images[:, 0].numel() >= MIN_POSITIONS
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
    )


class Winograd(TorchFunctionMode):
    """Inside this block, each nn.Conv2d uses it where it pays. No module is changed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.conv2d and len(args) == 7 and _pays(*args):
            return _Convolution.apply(*args[:2])
        return func(*args, **(kwargs or {}))
