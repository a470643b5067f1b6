"""How much memory a run takes, and what to do when there is too little."""

import traceback
from typing import Any

import psutil
import torch
from avalanche.core import SupervisedPlugin

from lreid_plugins.config.settings import Settings
from lreid_plugins.training.route import ReIDStrategy


class PeakMemory(SupervisedPlugin):
    """The process's resident memory, sampled where it is highest; on a GPU, the device's."""

    def __init__(self, earlier: int) -> None:
        super().__init__()
        self.bytes, self._process = earlier, psutil.Process()

    def before_backward(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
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
    train, people = settings.train, settings.train.identities_per_batch
    frames = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
    scoring = bool({"eval", "features_of"} & frames)
    switches = [f"eval.batch_size (now {settings.eval.batch_size})"] if scoring else []
    if not on_gpu:
        switches.append(f"data.cache_mb (now {settings.data.cache_mb})")
    ways = [
        "Resume on a larger GPU, or on several with torchrun" if on_gpu else "Resume with more free"
    ]
    if switches:
        ways.append(f"with --set and a smaller {' or '.join(switches)}")
    if not scoring:
        ways.append(f"start a run with a smaller train.identities_per_batch (now {people})")
        if on_gpu and train.precision == "fp32":
            ways.append("with train.precision=bf16")
    return (
        f"The {'GPU' if on_gpu else 'machine'} ran out of memory in "
        f"{'scoring' if scoring else 'training'}. {', or '.join(ways)}."
    )
