"""One batch split among ranks, with the result that a single process would get.

Each rank runs the network on its rows, and the outputs are gathered, so all go on with the whole
batch and compute the same loss. The gradient that goes back into a rank's rows is multiplied by
the number of ranks. Averaging over ranks is then right for every parameter, whether its gradient
came through the network, or directly from a head or a penalty on the weights.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules._functions import SyncBatchNorm
from torch.overrides import TorchFunctionMode

from lreid_plugins.compute.ranks import Ranks

T = TypeVar("T")
DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d)


def shared_out(ranks: Ranks, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return gathered(ranks, own_share(ranks, network, images), images.shape[0])


def own_share(ranks: Ranks, network: Callable[[Tensor], T], images: Tensor) -> T:
    """What the network gives for this rank's rows."""
    if ranks.count == 1 or len(images) < ranks.count:
        return network(images)
    parts = images.tensor_split(ranks.count)
    with _WholeBatch([len(part) for part in parts], ranks.index):
        return network(parts[ranks.index])


def gathered(ranks: Ranks, rows: Tensor, count: int) -> Tensor:
    """All `count` rows, from this rank's share of them."""
    if ranks.count == 1 or count < ranks.count:
        return rows
    sizes = [len(part) for part in torch.empty(count).tensor_split(ranks.count)]
    return _Gather.apply(rows, sizes, ranks.index)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, sizes: list[int], own_rank: int) -> Tensor:
        ctx.sizes, ctx.own_rank = sizes, own_rank
        slots = rows.new_zeros(len(sizes) + 1, max(sizes), *rows.shape[1:])
        slots[-1, : len(rows)] = rows
        dist.all_gather(list(slots[:-1]), slots[-1])
        return torch.cat([slots[rank, :size] for rank, size in enumerate(sizes)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.split(ctx.sizes)[ctx.own_rank] * len(ctx.sizes), None, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


class _WholeBatch(TorchFunctionMode):
    """BatchNorm and dropout act as on the whole batch. torch's SyncBatchNorm needs a GPU."""

    def __init__(self, sizes: list[int], own_rank: int) -> None:
        super().__init__()
        self.sizes, self.own_rank = sizes, own_rank

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.batch_norm and kwargs["training"]:
            return self._batch_norm(*args, **kwargs)
        if func in DROPOUTS and kwargs["training"] and len(args[0]) == self.sizes[self.own_rank]:
            (rows,) = args
            whole = torch.ones_like(rows[:1]).repeat_interleave(sum(self.sizes), 0)
            if rows.is_contiguous(memory_format=torch.channels_last):  # Draws follow the layout.
                whole = whole.contiguous(memory_format=torch.channels_last)
            return rows * func(whole, **kwargs).split(self.sizes)[self.own_rank]
        return func(*args, **kwargs)

    def _batch_norm(
        self,
        rows: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        *,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        if rows.is_cuda:  # It keeps no float32 copies of the activations, as the lines below do.
            statistics = weight, bias, running_mean, running_var, eps, momentum
            return SyncBatchNorm.apply(rows, *statistics, dist.group.WORLD, len(self.sizes))
        share, values = self.sizes[self.own_rank] / sum(self.sizes), rows.float()
        # In float64, since the variance is a small difference of these moments.
        own_var, own_mean = (
            moment.double()
            for moment in torch.var_mean(values, (0, *range(2, rows.ndim)), correction=0)
        )
        mean, square = _Sum.apply(share * torch.stack([own_mean, own_var + own_mean.square()]))
        mean, variance = mean.float(), (square - mean.square()).float()
        if running_mean is not None and running_var is not None:
            count = rows[:, 0].numel() / share
            running_mean.lerp_(mean.detach().to(running_mean), momentum)
            running_var.lerp_(variance.detach().to(running_var) * count / (count - 1), momentum)
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        shape = (-1, *[1] * (rows.ndim - 2))
        result = (values - mean.view(shape)) * scale.view(shape)
        return (result if bias is None else result + bias.view(shape)).to(rows.dtype)
