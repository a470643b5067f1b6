"""How much memory a run takes, and what to do when there is too little."""

import traceback
from typing import Any

import psutil
import torch
from avalanche.core import SupervisedPlugin

from lreid_plugins.config.settings import Settings


class PeakMemory(SupervisedPlugin):
    """The process's resident memory, sampled where it is highest; on a GPU, the device's."""

    def __init__(self, earlier: int) -> None:
        super().__init__()
        self.bytes, self._process = earlier, psutil.Process()

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        if strategy.device.type == "cuda":
            used = torch.cuda.max_memory_allocated(strategy.device)
        else:
            used = self._process.memory_info().rss
        self.bytes = max(self.bytes, used)

    after_backward = after_eval_iteration = before_backward


def memory_advice(error: BaseException, settings: Settings) -> str | None:
    """None if the error is not about memory."""
    on_gpu = isinstance(error, torch.OutOfMemoryError)
    # torch's CPU allocator raises a plain RuntimeError.
    if not (on_gpu or isinstance(error, MemoryError) or "can't allocate memory" in str(error)):
        return None
    train = settings.train
    frames = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
    scoring = bool({"eval", "features_of"} & frames)
    smaller = [
        f"eval.batch_size (now {settings.eval.batch_size})"
        if scoring
        else f"train.identities_per_batch (now {train.identities_per_batch})"
    ]
    if not on_gpu:
        smaller.append(f"data.cache_mb (now {settings.data.cache_mb})")
    elif train.precision == "fp32" and not scoring:
        smaller.append("train.precision (bf16)")
    elsewhere = "on a larger GPU, or on several with torchrun" if on_gpu else "with more free"
    return (
        f"The {'GPU' if on_gpu else 'machine'} ran out of memory in "
        f"{'scoring' if scoring else 'training'}. Resume {elsewhere}, or start a run with a "
        f"smaller {' or '.join(smaller)}."
    )
