"""The one way to read: a single statement answers a whole list of keys."""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeAlias

from sqlalchemy import Column, Select, Text, select, true

from .database import Database
from .statements import Expression, Statement, unnested

Selection: TypeAlias = Select[*tuple[Any, ...]]

_key_number = itemgetter(0)


class Lookup:
    """One row for each key.

    `build` gets the key's parts as columns and returns the query for one key. A key with several parts is a tuple.
    """

    missing: Any = None
    # A few hundred rows, which is enough to share the cost of a statement.
    keys_per_batch = 300
    # Columns that are never left out.
    essential: frozenset[str] = frozenset()

    def __init__(self, build: Callable[[Any], Selection], /, **key_types: Any) -> None:
        self._build = build
        self._key_types = key_types
        self._parameters = [f"key_{name}" for name in key_types]

    @cached_property
    def statement(self) -> Statement:
        keys = unnested("key", **self._key_types)
        found = self._bound(self._build(keys.c)).lateral("found")
        return Statement(select(keys.c.n, found).join_from(keys, found, true()))

    def _bound(self, query: Selection) -> Selection:
        # The limit also keeps the planner from turning the join around, whatever the statistics say.
        return query.limit(1)

    def parameters(self, keys: list[Any]) -> dict[str, Any]:
        if len(self._parameters) == 1:
            return {self._parameters[0]: keys}
        return dict(zip(self._parameters, zip(*keys, strict=True), strict=True))

    async def fetch(
        self, database: Database, keys: list[Any], left_out: frozenset[str] = frozenset()
    ) -> dict[Any, Any]:
        """What was found, by key. The rows may lack the columns that are `left_out`."""
        return self._by_key(keys, await database.fetch(_narrowed(self, left_out), **self.parameters(keys)))

    def _by_key(self, keys: list[Any], rows: list[Any]) -> dict[Any, Any]:
        return {keys[row[0] - 1]: row for row in rows}


class ListLookup(Lookup):
    """A list of rows for each key, in the query's own order, which a lateral join keeps."""

    missing = ()
    keys_per_batch = 60

    def _bound(self, query: Selection) -> Selection:
        return query

    def _by_key(self, keys: list[Any], rows: list[Any]) -> dict[Any, Any]:
        return {keys[number - 1]: list(group) for number, group in groupby(rows, _key_number)}


@lru_cache(maxsize=256)
def _narrowed(lookup: Lookup, left_out: frozenset[str]) -> Statement:
    return lookup.statement.without(left_out - lookup.essential)


def by(query: Selection, *columns: Expression) -> Lookup:
    """The row of `query` whose `columns` equal the key."""
    return Lookup(
        lambda key: query.where(*(column == key[column.name] for column in columns)),
        **{column.name: Text if isinstance(column.type, Text) else column.type for column in columns},
    )


@cache
def long_value(column: Column[Any]) -> Lookup:
    """The value that a record left behind for its size, by the table's primary key."""
    return by(select(column), *column.table.primary_key)
