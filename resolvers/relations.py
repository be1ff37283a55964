"""Makers of column resolvers: each takes all the parents at one level, and loads for them at once."""

from collections.abc import Awaitable, Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from sqlalchemy import Column

from ..db import records
from ..db.engine import lookups
from ..db.engine.lookups import Lookup
from ..db.engine.statements import Row
from ..db.errors import Code, Refusal
from ..executor import LimitExceeded
from . import limits
from .context import Context

Resolver: TypeAlias = Callable[[Sequence[Row], Context], Any]


def _deleted() -> Refusal:
    return Refusal(Code.NOT_FOUND, "This was deleted while it was being read.")


def itself(rows: Sequence[Row], context: Context) -> Sequence[Row]:
    """For a row that is also the record of its field."""
    return rows


def computed(compute: Callable[[Row], Any]) -> Resolver:
    return lambda rows, context: list(map(compute, rows))


def optional(lookup: Lookup, *key_names: str) -> Resolver:
    """What `lookup` finds by these columns of the parent."""
    key = itemgetter(*key_names)
    return lambda rows, context: context.load(lookup, list(map(key, rows)))


def required(lookup: Lookup, *key_names: str, column: str | None = None) -> Resolver:
    """Like `optional`, for what only a concurrent deletion can take away. With `column`, that column of it."""
    load = optional(lookup, *key_names)

    async def resolve(rows: Sequence[Row], context: Context) -> list[Any]:
        found = await load(rows, context)
        return [_deleted() if row is None else row if column is None else row[column] for row in found]

    return resolve


def long(column: Column[Any]) -> Resolver:
    """A value that the record carries only while it is short."""
    value, size = itemgetter(records.name(column)), itemgetter(f"{records.name(column)}_bytes")
    load = required(lookups.long_value(column), *column.table.primary_key.columns.keys(), column=column.name)

    async def fill_in(rows: Sequence[Row], context: Context) -> list[Any]:
        loaded = iter(await load([row for row in rows if size(row)], context))
        return [next(loaded) if size(row) else value(row) for row in rows]

    def resolve(rows: Sequence[Row], context: Context) -> list[Any] | Awaitable[list[Any]]:
        left_behind = sum(filter(None, map(size, rows)))
        if not left_behind:
            return list(map(value, rows))
        context.long_bytes += left_behind
        if context.long_bytes > limits.MAX_ANSWER_BYTES:
            raise LimitExceeded(
                f"The answer would pass {limits.MAX_ANSWER_BYTES >> 20} MiB. Ask for a smaller page."
            )
        return fill_in(rows, context)

    return resolve
