"""The versions and hardware that a run records."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import psutil
import torch

import lreid_plugins
from lreid_plugins.compute.devices import device_name

LIBRARIES = ("torch", "torchvision", "torchreid", "avalanche-lib", "numpy", "pillow")


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def environment(device: torch.device) -> dict[str, Any]:
    return {
        "versions": {
            "lreid_plugins": lreid_plugins.__version__,
            "python": platform.python_version(),
            **_library_versions(),
        },
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": f"{psutil.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}",
        "threads": torch.get_num_threads(),
        "device": device_name(device),
    }
