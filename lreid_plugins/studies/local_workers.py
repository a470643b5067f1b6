"""A study's workers as processes on this machine."""

import multiprocessing
import os
import signal
import threading
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from lreid_plugins.compute.devices import name_device
from lreid_plugins.studies.workers import Death, Job


def _end_with_parent() -> None:
    """A study that is killed cannot tell its workers. Their checkpoints are always whole."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)


def _work(job: Job, threads: int, answer: Connection) -> None:
    # Ctrl-C reaches the whole process group. The parent passes it on once, as SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    answer.send(job.run(threads))


class LocalWorkers:
    """They divide the cores, and spread over the GPUs unless the device names one."""

    def __init__(self, jobs: int, device: str | None) -> None:
        self.jobs = jobs
        self._devices = [device]
        if str(name_device(device)) == "cuda":
            self._devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        forks = "forkserver" in multiprocessing.get_all_start_methods()
        self._context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
        self._context.set_forkserver_preload([__name__])
        self._running: dict[Any, tuple[Any, str | None]] = {}

    def start(self, job: Job) -> Connection:
        in_use = [device for _, device in self._running.values()]
        device = min(self._devices, key=in_use.count)
        job = replace(job, launch=replace(job.launch, device=device))
        answer, theirs = self._context.Pipe(duplex=False)
        threads = max(1, torch.get_num_threads() // self.jobs)
        process = self._context.Process(target=_work, args=(job, threads, theirs))
        process.start()
        theirs.close()
        self._running[answer] = process, device
        return answer

    def collect(self) -> dict[Any, str | None]:
        return {answer: self._outcome(answer) for answer in wait(list(self._running), timeout=1)}

    def close(self) -> None:
        for process, _ in self._running.values():
            process.terminate()
            process.join()

    def _outcome(self, answer: Any) -> str | None:
        process, _ = self._running.pop(answer)
        with answer:
            try:
                outcome = answer.recv()
            except EOFError:
                process.join()
                return Death(f"its process died with status {process.exitcode}")
        process.join()
        return outcome
