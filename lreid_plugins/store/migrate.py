"""All that is known of older formats. Everything else sees a stored file as it is written today."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

SETTINGS_OF_0_1: dict[str, dict[str, Any]] = {
    "data": {
        "validation_cameras": "mixed",
        "layout": None,
        "camera_rule": True,
        "protocol": "auto",
        "splits_number_anew": False,
    },
    "model": {"unit_filters": False, "drop_path": 0.0, "test_feature": "embedding"},
    "augment": {"colour": 0.0},
    "train": {"even_repeats": False, "mix_domains": True, "clip": None},
    "eval": {"engine": "torch"},
}
"""Settings that some files of format 1 lack, with the values by which those runs behaved."""
OPTIONS_OF_0_1: dict[str, dict[str, Any]] = {
    "scatter": {"focus": 0.0, "diagonal": 0.0, "channels": "averaged"},
    "keel": {
        "focus": 0.0,
        "diagonal": 0.0,
        "channels": "averaged",
        "head_weight": 0.0,
        "training_shrinkage": None,
    },
}
"""The same of the built-in methods' options."""


def setup(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """The `setup` of the run.json or results.json at `path`."""
    content = record["setup"]
    settings = {
        section: SETTINGS_OF_0_1.get(section, {}) | values
        for section, values in content["settings"].items()
    }
    if settings["train"]["precision"] == "auto" and _device(record, path) == "cpu":
        settings["train"]["precision"] = "fp32"  # Up to 0.2, it never meant bf16 there.
    options = {
        method: values if method in content["sources"] else OPTIONS_OF_0_1.get(method, {}) | values
        for method, values in content["options"].items()
    }
    return content | {"settings": settings, "options": options}


def _device(record: dict[str, Any], path: Path) -> str:
    """A study plans its workers' runs on the CPU, so only the results know where they trained."""
    with suppress(OSError, ValueError, LookupError):
        return json.loads(path.with_name("results.json").read_bytes())["environment"]["device"]
    return record["environment"]["device"]


def trainer_state(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content. Those of 0.1 had no phases, and counted no parameters."""
    added: dict[str, Any] = {
        "phases": {"epochs": {}, "optimizer": None},
        "trained_parameters": None,
    }
    return added | state | {"start": state["start"] and added | state["start"]}
