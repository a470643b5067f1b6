"""A method's options: its dataclass fields, validated and described."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_type_hints

from pydantic import ConfigDict, Field, PydanticSchemaGenerationError, TypeAdapter, ValidationError

from lreid_plugins._utils import refuse, unknown
from lreid_plugins.config.layers import explain


def option(
    default: Any,
    help: str,
    *,
    published: bool | None = None,
    affects_scores: bool = True,
    absent: Any = dataclasses.MISSING,
    fixed: bool = False,
    **limits: float,
) -> Any:
    """A method's option, as a dataclass field.

    Args:
        default: its value unless one is set.
        help: what `lreid-bench describe` says of it.
        published: whether the default is the paper's or its code's, or the implementer's choice.
        affects_scores: false if runs that differ in it may share a row of a table.
        absent: for an option that is added later, the value by which stored runs behaved.
            Without it they are taken to have had the default.
        fixed: true if what earlier steps have stored holds for one value only. `extend --set`
            then refuses another.
        limits: any of `ge`, `gt`, `le` and `lt`.
    """
    notes = {"help": help, "published": published, "limits": limits, "fixed": fixed}
    notes |= {"affects_scores": affects_scores, "absent": absent}
    return dataclasses.field(default=default, metadata=notes)


class Option(NamedTuple):
    name: str
    default: Any
    help: str
    published: bool | None
    affects_scores: bool
    absent: Any
    """What a stored run without it had."""
    fixed: bool


def _fields(method: Any) -> list[dataclasses.Field[Any]]:
    fields = dataclasses.fields(method) if dataclasses.is_dataclass(method) else ()
    return [field for field in fields if field.init]


def option_values(method: Any) -> dict[str, Any]:
    return {field.name: getattr(method, field.name) for field in _fields(method)}


def describe_options(method: Any) -> list[Option]:
    return list(map(_described, _fields(method)))


def _described(field: dataclasses.Field[Any]) -> Option:
    notes = field.metadata
    default = field.default_factory() if callable(field.default_factory) else field.default
    absent = notes.get("absent", dataclasses.MISSING)
    return Option(
        name=field.name,
        default=default,
        help=notes.get("help", ""),
        published=notes.get("published"),
        affects_scores=notes.get("affects_scores", True),
        absent=default if absent is dataclasses.MISSING else absent,
        fixed=notes.get("fixed", False),
    )


def instantiate(method_class: Any, options: Mapping[str, Any]) -> Any:
    """A method from options that may still be text, as after --set."""
    fields = {field.name: field for field in _fields(method_class)}
    hints = get_type_hints(method_class, include_extras=True)
    prefix, values, problems = f"{method_class.name}.", {}, []
    # Settings reach here in lower case, and an option may be named T or K.
    spelling = {name.lower(): name for name in fields}
    options = {
        key if key in fields else spelling.get(key.lower(), key): v for key, v in options.items()
    }
    for name, value in options.items():
        if name not in fields:
            problems.append(str(unknown("option", prefix + name, [prefix + f for f in fields])))
            continue
        checked: Any = Annotated[hints[name], Field(**fields[name].metadata.get("limits", {}))]
        if isinstance(value, str) and value.lower() == "none" and _takes_none(hints[name]):
            value = None
        try:
            adapter = TypeAdapter(checked, config=ConfigDict(allow_inf_nan=False))
            values[name] = adapter.validate_python(value)
        except PydanticSchemaGenerationError:
            problems.append(
                f"{prefix}{name} cannot be stored. Options are plain data; use setup()."
            )
        except ValidationError as error:
            problems += explain(error, prefix + name)
    problems += [
        f"{prefix}{found.name} has no default. Give it a value."
        for found in describe_options(method_class)
        if found.default is dataclasses.MISSING and found.name not in options
    ]
    refuse(
        f"Some options are not valid (see `lreid-bench describe {method_class.name}`):", problems
    )
    return method_class(**values)


def _takes_none(hint: Any) -> bool:
    return type(None) in getattr(hint, "__args__", ())
