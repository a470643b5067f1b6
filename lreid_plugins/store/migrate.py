"""All that is known of older formats. Everything else sees a stored file as it is written today."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lreid_plugins._utils.files import relative_to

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
    settings["model"] = network(settings["model"])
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


def network(settings: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.2, a ViT's first register stood for a missing class token."""
    has_only_registers = bool(re.search(r"_reg\d+_gap", settings["backbone"]))
    return {"register_as_token": has_only_registers} | settings


def feature_of_step(
    state: dict[str, Any], options: dict[str, dict[str, Any]]
) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """The description and the tensors of the test feature in a checkpoint from up to 0.2.

    Those say it only by the `options` of the built-in methods that shaped it.
    """
    config: dict[str, Any] = {"descriptor": "pooled" if options else "embedding"}
    parts = {"descriptor.model.": state["model"]}
    if options.keys() & {"lstkc", "bi-c2r", "clip-reid", "pad"}:
        config["descriptor"] = "unit-pooled"
    for name in options.keys() & {"dkp", "dkp-plus"}:
        config["projected_pool"] = "cut" if options[name]["cut"] else "whole"
    if "pad" in options:
        config["prompts"] = {k: options["pad"][k] for k in ("shared", "slots", "length", "chosen")}
    readouts = sorted(options.keys() & {"scatter", "keel"})
    if readouts:
        chosen, held = options[readouts[0]], state["plugins"][readouts[0]]
        config |= {"descriptor": "stripes", "has_metric": True, "focus": chosen["focus"]}
        config["token"] = chosen.get("token", False)
        if chosen["channels"] == "fitted":
            parts["descriptor.channels_"] = held["channel_maps"]
        if held["metric"]:
            parts["metric."] = dict(zip(("mean", "projection"), held["metric"], strict=True))
    elif "krkc" in options:
        held = state["plugins"]["krkc"]
        config["descriptor"] = "two-networks" if held["has_memory"] else "one-network"
        parts = {"descriptor.working.": held["unmerged"] if held["merged"] else state["model"]}
        if held["has_memory"]:
            parts["descriptor.memory."] = held["memory"]
    tensors = {f"{prefix}{k}": v for prefix, part in parts.items() for k, v in part.items()}
    return feature_of_folder(config, tensors)


def feature_of_folder(
    config: dict[str, Any], tensors: dict[str, Any]
) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """The description and the tensors of a model's folder. Format 1 had a fixed list of kinds."""
    kind = config.get("descriptor")
    if kind in (None, "plugin"):
        return config.get("feature"), tensors
    first = "0." if config.get("has_metric") else ""
    tensors = {
        re.sub(r"^metric\.", "1.", re.sub(r"^descriptor\.", first, name)): tensor
        for name, tensor in tensors.items()
    }
    model: dict[str, Any] = {"part": "network"}
    if config.get("projected_pool"):
        model["projected_pool"] = {"cut": config["projected_pool"] == "cut"}
    if config.get("prompts"):
        model["prompts"] = config["prompts"]
    fitted = {place: f"{first}channels_{place}" for place in range(3)}
    channels = [[place, {"tensor": name}] for place, name in fitted.items() if name in tensors]
    stripes = {"focus": config.get("focus", 0.0), "token": config.get("token", False)}
    descriptors: dict[str, dict[str, Any]] = {
        "embedding": {"part": "embedding", "model": model},
        "pooled": {"part": "pooled", "model": model, "unit": False},
        "unit-pooled": {"part": "pooled", "model": model, "unit": True},
        "one-network": {"part": "two-networks", "working": model, "memory": None},
        "two-networks": {"part": "two-networks", "working": model, "memory": model},
        "stripes": {"part": "stripes", "model": model, "channels": {"items": channels}, **stripes},
    }
    descriptor = descriptors[kind]
    if not first:
        return descriptor, tensors
    metric: dict[str, Any] = {"part": "identity"}
    if "1.mean" in tensors:
        metric = {"part": "metric", **{k: {"tensor": f"1.{k}"} for k in ("mean", "projection")}}
    return {"part": "two-parts", "descriptor": descriptor, "metric": metric}, tensors


def ledger(content: dict[str, Any], home: Path) -> dict[str, Any]:
    """A run's reports.json of format 1, which had absolute paths and no kinds."""
    entries = {}
    for name, digest in content["files"].items():
        file = relocated(Path(name), home, Path.is_file)
        is_report = file.name == "report.html" or file.parent.name == "figures"
        kind = "report" if is_report else "picture"
        entries[relative_to(file, home)] = {"kind": kind, "digests": [digest]}
    return {"entries": entries}


def kept_searches(run: Path) -> list[Path]:
    """Up to 0.2, a run kept the vectors of each folder that it had searched."""
    return [path for path in (run / "searches").rglob("*") if path.is_file()]


def relocated(stored: Path, home: Path, fits: Callable[[Path], bool]) -> Path:
    """Where an absolute path of format 1 leads now that its holder lies in `home`.

    If their project was moved or copied, the end of the path fits near `home`.
    """
    home = home.resolve()
    for folder in (home, *home.parents[:2]):
        if stored.is_relative_to(folder) and fits(stored):
            return stored
        for start in range(1, len(stored.parts)):
            if fits(folder.joinpath(*stored.parts[start:])):
                return folder.joinpath(*stored.parts[start:])
    return stored


def trainer_state(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content. Those of 0.1 had no phases, and counted no parameters."""
    added: dict[str, Any] = {
        "phases": {"epochs": {}, "optimizer": None},
        "trained_parameters": None,
    }
    return added | state | {"start": state["start"] and added | state["start"]}
