"""A study's workers as tasks on a Ray cluster whose machines share the study's folder and data."""

import os
from dataclasses import replace
from typing import Any

from lreid_plugins._utils import UserError
from lreid_plugins.compute.devices import best_precision, name_device
from lreid_plugins.studies.workers import Death, Job

LOGGER_VARIABLES = ("WANDB_", "MLFLOW_")
SECRETS = ("KEY", "TOKEN", "PASSWORD", "SECRET")


def logger_variables() -> dict[str, str]:
    """A worker that lacked WANDB_MODE=offline would upload. Secrets stay on this machine."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(LOGGER_VARIABLES)
        and not any(word in name for word in SECRETS)
        and name != "WANDB_SERVICE"  # The address of this process's own helper.
    }


def _work(job: Job, threads: int, variables: dict[str, str]) -> str | None:
    os.environ.update(variables)
    return job.run(threads)


def _precision(device: str) -> str:
    return best_precision(name_device(device))


class RayWorkers:
    """Each run gets one GPU, if the cluster has any, and an equal share of the cores."""

    def __init__(self, address: str, jobs: int, device: str | None) -> None:
        self._ray = ray = _connect(address)
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        with_gpus = [machine for machine in machines if machine.get("GPU")]
        if device not in (None, "auto", "cpu", "cuda"):
            raise UserError(f"Ray gives out the GPUs. Use auto, cpu or cuda, not {device!r}.")
        use_gpus = device == "cuda" or (device != "cpu" and bool(with_gpus))
        machines = with_gpus if use_gpus else [m for m in machines if m.get("CPU")]
        if not machines:
            kind = "GPU" if use_gpus else "CPU"
            raise UserError(f"The Ray cluster has no {kind}. Add a machine, or change --device.")
        self.jobs = jobs or int(sum(machine["GPU"] if use_gpus else 1 for machine in machines))
        cores = [int(machine.get("CPU", 1)) for machine in machines]
        # One thread count for all, since a run's rounding depends on it.
        self._threads = max(1, min(cores) // -(-self.jobs // len(machines)))
        self._device = "cuda" if use_gpus else "cpu"
        resources = {"num_cpus": self._threads, "num_gpus": int(use_gpus)}
        self._task = ray.remote(max_calls=1, max_retries=0, **resources)(_work)
        self._running: list[Any] = []

    def precision(self) -> str:
        """What `auto` means for the whole study. This machine may lack what the workers have."""
        ask = self._ray.remote(max_calls=1, num_gpus=int(self._device == "cuda"))(_precision)
        return self._ray.get(ask.remote(self._device))

    def start(self, job: Job) -> Any:
        launch = replace(job.launch, device=self._device, bars=False)
        job = replace(job, path=job.path.absolute(), launch=launch)
        self._running.append(self._task.remote(job, self._threads, logger_variables()))
        return self._running[-1]

    def collect(self) -> dict[Any, str | None]:
        ended, self._running = self._ray.wait(self._running, timeout=1)
        return {reference: self._outcome(reference) for reference in ended}

    def close(self) -> None:
        for reference in self._running:
            self._ray.cancel(reference)

    def _outcome(self, reference: Any) -> str | None:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            # Two that first import Avalanche at once can find its settings half-written.
            return Death(f"its worker could not start it: {error.cause!r}")
        except self._ray.exceptions.RayError as error:
            return Death(f"its worker died ({type(error).__name__})")


def _connect(address: str) -> Any:
    """Never start a cluster: by default that opens ports and asks cloud providers' addresses."""
    try:
        import ray
    except ImportError as error:
        raise UserError('--ray needs Ray: pip install "lreid-plugins[ray]"') from error
    advice = "Start a cluster with `ray start --head`, then give auto or its HOST:PORT."
    if address != "auto" and ":" not in address:
        raise UserError(f"{address!r} is not the address of a Ray cluster. {advice}")
    if not ray.is_initialized():
        try:
            ray.init(address)
        except (ConnectionError, ValueError) as error:
            raise UserError(f"No Ray cluster answers at {address!r}. {advice}") from error
    return ray
