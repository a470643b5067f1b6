"""What the speed and memory scripts share."""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import numpy as np
import psutil
from numpy.typing import NDArray

T = TypeVar("T")
MARKET = (3368, 15913, 750)
MSMT17 = (11659, 82161, 3060)


def generated_features(
    queries: int, gallery: int, people: int, width: int = 2048
) -> list[NDArray[Any]]:
    """The arguments of `evaluate_retrieval`, so noisy that mAP is near a real model's."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((people, width), np.float32)
    ids = [rng.integers(people, size=count) for count in (queries, gallery)]
    features = [rng.standard_normal((len(own), width), np.float32) for own in ids]
    for rows, own in zip(features, ids, strict=True):
        for row, person in zip(rows, own, strict=True):  # In place, to keep the peak low.
            row += 0.27 * centres[person]
    return [*features, *ids, *(rng.integers(6, size=len(own)) for own in ids)]


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def measured(work: Callable[[], T]) -> tuple[T, float, float]:
    """The result, the seconds, and the MiB by which the process's peak exceeds its size before.

    Use it once in a fresh process, since a peak never falls. Linux only.
    """
    before = psutil.Process().memory_info().rss / 2**20
    result, seconds = timed(work)
    return result, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 - before


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()
