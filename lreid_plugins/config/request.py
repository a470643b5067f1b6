"""What a user asks for: a TOML file, with arguments or flags over it."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from lreid_plugins._utils.errors import UserError, refuse, unknown
from lreid_plugins._utils.files import PathLike, read_text
from lreid_plugins.builtin import lreid_datasets
from lreid_plugins.config.settings import explain, flatten

MAX_CONFIG_BYTES = 1 << 20
SYNONYMS = {"domain": "domains", "plugin": "plugins", "strategies": "strategy"}


class Variant(BaseModel):
    """One row of a study: a strategy with settings of its own."""

    model_config = ConfigDict(extra="forbid")

    label: str
    strategy: Any
    recipe: str | None = None
    settings: dict[str, Any] = {}


class _Header(BaseModel):
    """The keys of a config file that are not settings."""

    strategy: str | list[str] | None = None
    benchmark: str | None = None
    domains: list[str] | None = None
    unseen: list[str] | None = None
    recipe: str | None = None
    seed: int | None = None
    seeds: list[int] | None = None
    device: str | None = None
    data_root: str | None = None
    output: str | None = None
    plugins: list[str] | None = None
    baseline: str | None = None
    variants: list[Variant] | None = None
    grid: dict[str, Any] | None = None

    @field_validator("strategy")
    @classmethod
    def _a_list_is_a_study(cls, value: Any) -> Any:
        return ",".join(value) if isinstance(value, list) else value

    @field_validator("domains", "unseen", "plugins", "seeds", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value


@dataclass(frozen=True)
class Request:
    strategy: Any = None
    benchmark: str | None = None
    domains: Any = ()
    unseen: Any = ()
    recipe: str | None = None
    seed: int | None = None
    seeds: Any = ()
    device: str | None = None
    data_root: PathLike | None = None
    output: PathLike | None = None
    plugins: Any = ()
    baseline: str | None = None
    variants: Any = ()
    grid: Any = None
    file_settings: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


def make_request(config: PathLike | None, **given: Any) -> Request:
    """Arguments that are given win over the file."""
    given = {key: value for key, value in given.items() if value is not None and value != ()}
    for key in ("domains", "unseen", "plugins"):
        if key in given and not isinstance(given[key], list | tuple):
            given[key] = [given[key]]
    request = read_config(Path(config)) if config else Request()
    # Naming the data or the methods anew sets the file's other way of naming them aside.
    if "benchmark" in given:
        request = replace(request, domains=())
    if "domains" in given:
        request = replace(request, benchmark=None)
    if "strategy" in given:
        request = replace(request, variants=())
    given["settings"] = flatten(given.get("settings", {}))
    return replace(request, **given)


def read_config(path: Path) -> Request:
    try:
        content = tomllib.loads(read_text(path, MAX_CONFIG_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a Windows path "
            "single ones: 'C:\\data'."
        ) from error
    header, tables, problems = {}, {}, []
    for key, value in content.items():
        name = key.strip().lower().replace("-", "_")
        name = SYNONYMS.get(name, name)
        if name in header:
            problems.append(f"{name} is given twice. Keep one.")
        elif name in _Header.model_fields:
            header[name] = value
        elif isinstance(value, Mapping) or "." in key:
            tables[key] = value
        else:
            problems.append(str(unknown("key", key, _Header.model_fields)))
    try:
        parsed = _Header.model_validate(header)
    except ValidationError as error:
        problems += explain(error)
    refuse(f"{path} cannot be used:", problems)
    known = {found.name for found in fields(Request)}
    values = {key: value for key, value in parsed if value is not None and key in known}
    return _relative_to(path.parent, Request(**values, file_settings=flatten(tables)))


def _relative_to(folder: Path, request: Request) -> Request:
    """Paths in a file start from the file."""

    def path(text: PathLike) -> Path:
        return folder / Path(str(text).replace("\\", "/")).expanduser()

    def if_there(text: Any) -> Any:
        return str(path(text)) if isinstance(text, str) and path(text).exists() else text

    def domain(text: str) -> str:
        name, equals, target = text.rpartition("=")
        is_dataset = target in [spec.name for spec in lreid_datasets()]
        return name + equals + (target if is_dataset else if_there(target))

    return replace(
        request,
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
