"""How a paper names, orders and groups a report's rows."""

import tomllib
from collections.abc import Mapping
from typing import Any, NamedTuple

from lreid_plugins._utils import PathLike, UserError, expanded, read_text
from lreid_plugins.config.request import MAX_CONFIG_BYTES

RowsLike = Mapping[str, Any] | PathLike


class RowName(NamedTuple):
    name: str
    heading: str = ""


def read_layout(rows: RowsLike | None) -> dict[str, RowName]:
    """By each row's label, in the order of the table."""
    if rows is None:
        return {}
    if not isinstance(rows, Mapping):
        try:
            rows = tomllib.loads(read_text(path := expanded(rows), MAX_CONFIG_BYTES))
        except tomllib.TOMLDecodeError as error:
            raise UserError(
                f'{path} is not valid TOML ({error}). Write a line "label" = "Name" for each row.'
            ) from error
    layout: dict[str, RowName] = {}
    for key, value in rows.items():
        heading, names = (key, value) if isinstance(value, Mapping) else ("", {key: value})
        for label, name in names.items():
            if not isinstance(name, str) or not name.strip():
                raise UserError(f'The row {label!r} needs a name. Write "label" = "Name".')
            if label in layout or name in (known.name for known in layout.values()):
                raise UserError(f"The row {label!r} or the name {name!r} comes twice. Keep one.")
            layout[label] = RowName(name, heading)
    return layout
