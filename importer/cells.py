"""Reading one legacy cell as an id, a status, a time or JSON."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NoReturn

import msgspec

from ..db import json_text, values
from ..db.errors import Refusal
from .rows import Cell

# `metadata` leaves out a field that is None. This is passed in its place to record that a value was null.
NULL = msgspec.Raw(b"null")

_QUOTED_CHARACTERS = 60
# fromisoformat alone would also take a bare date, and even some numbers.
_TIME = re.compile(r"[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.(\d{1,9}))?(Z|[+-]\d\d:?\d\d)?", re.ASCII)


class Unreadable(Exception):
    """A row fits no rule. The text says why."""


def quote(cell: Cell) -> str:
    """The cell as an explanation shows it: an id in full, and only the start of anything else."""
    if cell is not None and not is_id(cell) and len(cell) > _QUOTED_CHARACTERS:
        cell = cell[:_QUOTED_CHARACTERS] + "…"
    return json.dumps(values.storable(cell), ensure_ascii=False)


def identifier(cell: Cell, column: str) -> str:
    try:
        return values.identifier(cell or "", column)
    except Refusal as refusal:
        raise Unreadable(refusal.message.rstrip(".")) from None


def is_id(cell: Cell) -> bool:
    try:
        return bool(identifier(cell, "id"))
    except Unreadable:
        return False


def status(cell: Cell, known: Mapping[str, str]) -> str:
    if cell not in known:
        raise Unreadable(f"its status {quote(cell)} is unknown")
    return known[cell]


def statuses(names: str) -> dict[str, str]:
    """Maps each of these legacy statuses to ours of the same name."""
    return {name: name.upper() for name in names.split()}


def time(cell: Cell, column: str) -> datetime:
    try:
        if match := _TIME.fullmatch(cell or ""):
            read = datetime.fromisoformat(cell)
            return read if match[2] else read.replace(tzinfo=UTC)
    except ValueError:
        pass
    raise Unreadable(f"its {column} {quote(cell)} is not a time")


def optional_time(cell: Cell, column: str) -> datetime | None:
    return cell and time(cell, column)


def nanoseconds(readable_time: str) -> int:
    """The fraction of the second. PostgreSQL keeps only microseconds, but rows are ordered by all the digits."""
    match = _TIME.fullmatch(readable_time)
    return int(match[1].ljust(9, "0")) if match and match[1] else 0


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


_decode = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse, strict=False).decode


def document(cell: Cell) -> Any:
    """The JSON in a cell, fit to be stored. If it is malformed, the cell's text."""
    try:
        return cell and values.storable(_decode(cell))
    except ValueError, ArithmeticError, RecursionError:
        return values.storable(cell)


def metadata(**fields: Any) -> str:
    """The metadata that keeps `fields`, which are cells or come from `document`."""
    kept = {
        name: values.storable(value) if type(value) is str else value
        for name, value in fields.items()
        if value is not None
    }
    return json_text.dumps({"legacy": kept})
