"""Makers of resolvers. Each takes all the parents at one level, and loads for them at once.

A load leaves out the columns that no field reads. These makers take the names of the columns and hand on only
their values, so what a field reads is always what it declares. A resolver made any other way reads everything.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from ..db import records
from ..db.engine import lookups
from ..db.engine.lookups import ListLookup, Lookup
from ..db.errors import Code, Refusal
from ..db.tables import TableColumn
from ..executor import Deferred, Parents, Resolver, plain
from .context import Context

# For a parent that is also the record of its field.
ITSELF = Resolver(lambda rows, context: rows, reads=frozenset(), shares_row=True)


def _deleted() -> Refusal:
    return Refusal(Code.NOT_FOUND, "This was deleted while it was being read.")


def computed(compute: Callable[[Any], Any], row_type: type | None = None) -> Resolver:
    """A function of the parent. If it takes a TypedDict, the type checker holds it to that type's columns."""
    reads = row_type and frozenset(row_type.__annotations__)
    return Resolver(lambda rows, context: list(map(compute, rows)), reads=reads)


def optional(lookup: Lookup[..., Any], *key_names: str) -> Resolver:
    """What `lookup` finds by these columns of the parent."""
    key = itemgetter(*key_names)
    return Resolver(
        lambda rows, context: context.load(lookup, list(map(key, rows))), reads=frozenset(key_names)
    )


def usually_short(start: ListLookup[..., Any], whole: ListLookup[..., Any], key_name: str) -> Resolver:
    """A list that is read again, whole, only where it goes on to the end of what `start` finds."""
    key = itemgetter(key_name)

    async def resolve(rows: Parents, context: Context) -> list[Any]:
        keys = list(map(key, rows))
        found = await context.load(start, keys)
        if max(map(len, found)) < start.rows_per_key:
            return found
        long = [each for each, items in zip(keys, found, strict=True) if len(items) == start.rows_per_key]
        again = dict(zip(long, await context.load(whole, long), strict=True))
        return list(map(again.get, keys, found, strict=True))

    return Resolver(resolve, reads=frozenset({key_name}))


def required(lookup: Lookup[..., Any], *key_names: str, column: str | None = None) -> Resolver:
    """Like `optional`, for what only a concurrent deletion can take away. With `column`, that column of it."""
    load = optional(lookup, *key_names)

    async def resolve(rows: Parents, context: Context) -> list[Any]:
        found = await load.function(rows, context)
        return [_deleted() if row is None else row if column is None else row[column] for row in found]

    return load._replace(function=resolve)


def value(lookup: Lookup[..., Any], column: str, *key_names: str, unless: str | None = None) -> Resolver:
    """One column of what `lookup` finds, or null. A parent whose column `unless` is set is not looked up."""
    key = itemgetter(*key_names)

    async def resolve(rows: Parents, context: Context) -> list[Any]:
        keys = [None if unless and row[unless] is not None else key(row) for row in rows]
        return [row and row[column] for row in await context.load(lookup, keys)]

    return Resolver(resolve, reads=frozenset([*key_names, *filter(None, [unless])]))


def stored(column: TableColumn) -> Resolver:
    """A column of the parent's record, which is read again if its value was deferred."""
    if not records.is_deferred(column):
        return plain(records.name(column))
    table = column.table
    key_names = table.primary_key.columns.keys()
    key, deferred = itemgetter(*key_names), list(filter(records.is_deferred, table.c))
    sizes = [records.size_name(each) for each in deferred]

    async def fetch(rows: Parents, context: Context) -> list[Any]:
        lengths = [sum(filter(None, map(row.get, sizes))) for row in rows]
        keys = [key(row) if length else None for row, length in zip(rows, lengths, strict=True)]
        gone = dict.fromkeys(map(records.name, deferred), _deleted())
        found = await context.load_long(lookups.undeferred(table), keys, lengths)
        return [
            row if key is None else {**row, **(whole or gone)}
            for row, key, whole in zip(rows, keys, found, strict=True)
        ]

    return plain(
        records.name(column),
        Deferred(records.size_name(column), fetch),
        records.size_name(column),
        *key_names,
    )
