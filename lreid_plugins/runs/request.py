"""A request from a config file, with arguments or flags over it."""

from pathlib import Path
from typing import Any

from lreid_plugins._utils import PathLike, expanded
from lreid_plugins.config.layers import flatten
from lreid_plugins.config.request import Request, read_config
from lreid_plugins.data.benchmarks import DATASETS
from lreid_plugins.data.sources import split_name


def make_request(config: PathLike | None = None, **arguments: Any) -> Request:
    """Arguments that are given win over the file. Those that a request lacks are passed over."""
    given = {k: v for k, v in arguments.items() if k in Request.model_fields}
    given = {key: value for key, value in given.items() if value is not None and value != ()}
    for key in ("domains", "unseen", "plugins"):
        if key in given and not isinstance(given[key], list | tuple):
            given[key] = [given[key]]
    if "output" in given:
        given["output"] = expanded(given["output"])
    file = expanded(config) if config else None
    request = _relative_to(file.parent, read_config(file)) if file else Request()
    # Naming the data or the methods anew sets the file's other way of naming them aside.
    set_aside: dict[str, Any] = {
        "benchmark": {"domains": ()},
        "domains": {"benchmark": None},
        "strategy": {"variants": ()},
    }
    for key in set_aside.keys() & given.keys():
        given = {**set_aside[key], **given}
    return request.but(**given | {"settings": flatten(given.get("settings", {}))})


def _relative_to(folder: Path, request: Request) -> Request:
    """Paths in a file start from the file."""

    def path(text: PathLike) -> Path:
        return folder / expanded(str(text).replace("\\", "/"))

    def if_there(text: Any) -> Any:
        return str(path(text)) if isinstance(text, str) and path(text).exists() else text

    def domain(text: str) -> str:
        name, target = (None, text) if path(text).exists() else split_name(text)
        if target not in [spec.name for spec in DATASETS]:
            target = if_there(target)
        return target if name is None else f"{name}={target}"

    return request.but(
        domains=[domain(text) for text in request.domains],
        unseen=[domain(text) for text in request.unseen],
        plugins=[path(text) for text in request.plugins],
        data_root=request.data_root and path(request.data_root),
        output=request.output and path(request.output),
        file_settings={
            key: if_there(value) if key.startswith(("model.weights", "data.split_files")) else value
            for key, value in request.file_settings.items()
        },
    )
