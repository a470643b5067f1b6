"""The processes that carry out one run together, and what they exchange."""

import atexit
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lreid_plugins._utils import UserError

# The others wait while the first checks a data set, or scores one.
PATIENCE = timedelta(hours=2)
LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@dataclass(frozen=True)
class Ranks:
    """This process's place among them. By default it is alone, and exchanges nothing."""

    index: int = 0
    count: int = 1
    device: str = "cpu"
    """Where the backend wants its tensors."""

    @classmethod
    def join(cls, device: torch.device) -> "Ranks":
        """torch.distributed's default group, which is started if the caller has not done so."""
        if not dist.is_initialized():
            if missing := [name for name in LAUNCHER_VARIABLES if name not in os.environ]:
                raise UserError(
                    f"A distributed run needs {', '.join(missing)} in the environment. "
                    "Start it with torchrun."
                )
            if device.type == "cuda":
                torch.cuda.set_device(device)
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
            atexit.register(_leave)
        return cls(dist.get_rank(), dist.get_world_size(), str(device))

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def from_first(self, message: Any = None) -> Any:
        """The first's message, on all. It travels as JSON, since torch's own way unpickles."""
        if self.count == 1:
            return message
        content = torch.tensor(list(json.dumps(message).encode()), device=self.device)
        length = torch.tensor(len(content), device=self.device)
        dist.broadcast(length, 0)
        content = content if self.is_first else content.new_empty(int(length))
        dist.broadcast(content, 0)
        return json.loads(bytes(content.tolist()))

    def wait_for_all(self) -> None:
        if self.count > 1:
            arrived = torch.ones(1, device=self.device)
            dist.all_reduce(arrived)
            arrived.item()

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        self._in_place(tensors, lambda flat: dist.broadcast(flat, 0))

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        self._in_place(tensors, dist.all_reduce)

    def average(self, tensors: Iterable[Tensor]) -> None:
        self._in_place(tensors, lambda flat: dist.all_reduce(flat.div_(self.count)))

    @torch.no_grad()
    def _in_place(self, tensors: Iterable[Tensor], exchange: Callable[[Tensor], Any]) -> None:
        """One exchange for all the tensors of a type."""
        if self.count == 1:
            return
        by_type = defaultdict(list)
        for tensor in tensors:
            by_type[tensor.dtype].append(tensor)
        for members in by_type.values():
            flat = torch.cat([tensor.flatten().to(self.device) for tensor in members])
            exchange(flat)
            parts = flat.split([tensor.numel() for tensor in members])
            for tensor, part in zip(members, parts, strict=True):
                tensor.copy_(part.view(tensor.shape))


ALONE = Ranks()
