"""Between records and GraphQL: the fields to ask for, reading an answer, and writing an input."""

from collections.abc import Callable
from dataclasses import is_dataclass
from datetime import datetime
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from .records import Json


class _Field(NamedTuple):
    path: list[str]
    # The record of its items, if it is a list of records.
    items: type | None
    convert: Callable[[Any], Any] | None


@cache
def camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))


def as_input(arguments: dict[str, Any]) -> Json:
    """None is left out, so that the server's default applies."""
    return {camel_case(name): value for name, value in arguments.items() if value is not None}


def _field(name: str, hint: Any) -> _Field:
    arguments = get_args(hint)
    if get_origin(hint) is Annotated:
        return _Field(arguments[1].split("."), None, None)
    if get_origin(hint) is list and isinstance(items := arguments[0], type) and is_dataclass(items):
        return _Field([camel_case(name)], items, lambda values: [read(items, each) for each in values])
    return _Field(
        [camel_case(name)], None, datetime.fromisoformat if datetime in (hint, *arguments) else None
    )


@cache
def _fields(record: type) -> list[_Field]:
    return [_field(name, hint) for name, hint in get_type_hints(record, include_extras=True).items()]


def selection(record: type) -> str:
    parts = []
    for path, items, _ in _fields(record):
        names = [*path, selection(items)] if items else path
        parts.append(" { ".join(names) + " }" * (len(names) - 1))
    return " ".join(parts)


def read[Record](record: type[Record], answer: Json) -> Record:
    values = []
    for path, _, convert in _fields(record):
        value: Any = answer
        for name in path:
            value = value and value[name]
        values.append(convert(value) if convert and value is not None else value)
    return record(*values)
