"""Threads that stay alive between batches, for work that does not hold the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

MOST_IN_A_LAUNCH = 16
SHARES_A_THREAD = 4


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """By process too, since a forked one has none of its parent's threads."""
    return ThreadPoolExecutor(threads)


def thread_count() -> int:
    """As many as torch uses. torchrun sets that to one, so there the cores are shared out."""
    if processes := int(os.environ.get("LOCAL_WORLD_SIZE", 0)):
        return max(1, min(MOST_IN_A_LAUNCH, (os.cpu_count() or 1) // processes))
    return torch.get_num_threads()


def in_threads(work: Callable[[T], R], items: Sequence[T], chunk: int = 256) -> Iterator[R]:
    """`map`, with at most `chunk` results held at once."""
    if (threads := thread_count()) == 1:
        yield from map(work, items)
        return
    pool = _pool(threads, os.getpid())
    for start in range(0, len(items), chunk):
        held = items[start : start + chunk]
        # Handing out small crops one by one would take longer than decoding them.
        size = max(1, len(held) // (SHARES_A_THREAD * threads))
        shares = [held[first : first + size] for first in range(0, len(held), size)]
        for results in pool.map(lambda share: list(map(work, share)), shares):
            yield from results
