"""What a user asks for, and the TOML file that can hold it."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from lreid_plugins._utils import UserError, read_text, refuse, unknown
from lreid_plugins.config.layers import explain, flatten

MAX_CONFIG_BYTES = 1 << 20
SYNONYMS = {"domain": "domains", "plugin": "plugins", "strategies": "strategy"}


class Variant(BaseModel):
    """One row of a study: a strategy with settings of its own."""

    model_config = ConfigDict(extra="forbid")

    label: str
    strategy: Any
    recipe: str | None = None
    settings: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    """Its values take the place of those that the study's grid has for the same names."""


def read_variant(given: Mapping[str, Any]) -> Variant:
    try:
        return Variant.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(explain(error))
        keys = ", ".join(Variant.model_fields)
        raise UserError(f"A variant is not valid ({problems}). It may have: {keys}.") from error


class Request(BaseModel):
    """The types are those of a config file. From Python, objects and paths stand for names."""

    strategy: str | list[str] | None = None
    benchmark: str | None = None
    domains: Sequence[str] = ()
    unseen: Sequence[str] = ()
    recipe: str | None = None
    seed: int | None = None
    seeds: Sequence[int] = ()
    device: str | None = None
    data_root: str | None = None
    output: str | None = None
    plugins: Sequence[str] = ()
    baseline: str | None = None
    variants: Sequence[Variant] = ()
    grid: dict[str, Any] | None = None
    trials: int | None = None
    sweep: dict[str, Any] | None = None
    file_settings: dict[str, Any] = {}
    settings: dict[str, Any] = {}

    @property
    def is_tuned(self) -> bool:
        return bool(self.grid) or any(variant.grid for variant in self.variants)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @field_validator("strategy")
    @classmethod
    def _a_list_is_a_study(cls, value: Any) -> Any:
        return ",".join(value) if isinstance(value, list) else value

    @field_validator("domains", "unseen", "plugins", "seeds", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value


def read_config(path: Path) -> Request:
    try:
        content = tomllib.loads(read_text(path, MAX_CONFIG_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a Windows path "
            "single ones: 'C:\\data'. Text that was pasted may hold no-break spaces; retype them."
        ) from error
    header, tables, problems = {}, {}, []
    keys = [key for key in Request.model_fields if not key.endswith("settings")]
    for key, value in content.items():
        name = key.strip().lower().replace("-", "_")
        name = SYNONYMS.get(name, name)
        if name in header:
            problems.append(f"{name} is given twice. Keep one.")
        elif name in keys:
            header[name] = value
        elif isinstance(value, Mapping) or "." in key:
            tables[key] = value
        else:
            problems.append(str(unknown("key", key, keys)))
    try:
        request = Request(**header, file_settings=flatten(tables))
    except ValidationError as error:
        problems += explain(error)
    refuse(f"{path} cannot be used:", problems)
    return request
