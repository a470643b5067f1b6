"""What the speed and memory scripts share."""

import multiprocessing
import resource
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil
from numpy.typing import NDArray

from lreid_plugins.data.generated import generate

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


def write_jpegs(site: str, folder: Path, people: int) -> Path:
    """Generated people as PERSON/CAMERA/FRAME.jpg, of the size of Market-1501's images."""
    domain = generate(site, train=people, test=0)
    for record in domain.train:
        file = (folder / record.path).with_suffix(".jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        domain.reader(record.path).resize((64, 128)).save(file)
    return folder


def in_turns(contenders: Mapping[str, Callable[..., None]], turns: int) -> dict[str, list[float]]:
    """The seconds of each one's turns. They alternate, so a change in the machine meets them all.

    Each has a process of its own, and is called with a function to call between its turns. The
    first turn, which warms up, is left out.
    """
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    try:
        for name, contender in contenders.items():
            pipes[name], theirs = context.Pipe()
            processes.append(context.Process(target=contender, args=(_Turns(theirs),)))
            processes[-1].start()
            theirs.close()
        for pipe in pipes.values():
            pipe.recv()
        seconds: dict[str, list[float]] = {name: [] for name in pipes}
        for _ in range(turns + 1):
            for name, pipe in pipes.items():
                pipe.send(True)
                seconds[name].append(pipe.recv())
        for pipe in pipes.values():
            pipe.send(False)
    finally:
        for pipe in pipes.values():
            pipe.close()
        for process in processes:
            process.join()
    return {name: times[1:] for name, times in seconds.items()}


class _Turns:
    def __init__(self, pipe: Any) -> None:
        self.pipe, self.began = pipe, 0.0

    def __call__(self) -> None:
        self.pipe.send(time.perf_counter() - self.began)
        if not self.pipe.recv():
            raise SystemExit
        self.began = time.perf_counter()


def time_ratio(seconds: Mapping[str, list[float]], name: str, other: str) -> str:
    """The median of the turns' ratios, and their quartiles."""
    low, middle, high = np.percentile(np.divide(seconds[name], seconds[other]), [25, 50, 75])
    return f"{name} / {other}: {middle:.3f} ({low:.3f} to {high:.3f})"
