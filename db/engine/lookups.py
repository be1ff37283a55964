"""The one way to read: a single statement answers a whole list of keys."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import groupby
from operator import eq, itemgetter
from typing import Any, ClassVar

from sqlalchemy import Table, Text, select, true

from .. import records
from ..plans import Index
from ..rows import Row
from ..tables import SelectQuery, TableColumn
from .database import Database
from .vectors import Vectorised

# The columns that a caller will read. None is all of them.
type Wanted = frozenset[str] | None

_key_number = itemgetter(0)


class Lookup[**P, R](Vectorised[P, R]):
    """At most one row for each key. The body is the query for one key, and a key of several parts is a tuple."""

    missing: ClassVar[Any] = None
    # A few hundred rows, which is enough to share the cost of a statement.
    keys_per_batch = 300
    # The columns that are never left out.
    essential = frozenset({"n"})
    # The column that names a row's Conversation. Without one, no token with a scope can start from this lookup.
    home: str | None = None

    def query(self) -> SelectQuery:
        keys, arguments = self._calls(detached=True)
        found = self._limited(self.build(*arguments)).lateral("found")
        return select(keys.c.n, found).join_from(keys, found, true())

    def _limited(self, query: SelectQuery) -> SelectQuery:
        # The limit also keeps the planner from turning the join around, whatever the statistics say.
        return query.limit(1)

    def most_rows(self, keys: Sequence[Any]) -> int:
        return len(keys)

    async def fetch(self, database: Database, keys: list[Any], columns: Wanted = None) -> dict[Any, Any]:
        """What was found, by key. The rows may have no more than `columns`."""
        arrays = [keys] if len(self.types) == 1 else self.encode(keys)
        return self.by_key(keys, await database.fetch_sql(_narrowed(self, columns), *arrays))

    def by_key(self, keys: Sequence[Any], rows: list[Any]) -> dict[Any, Any]:
        return {keys[row[0] - 1]: row for row in rows}


class ListLookup[**P, R](Lookup[P, R]):
    """A list of rows for each key, in the query's own order, which a lateral join keeps."""

    missing = ()
    keys_per_batch = 60
    # The most that one key can find. GraphQL fields can load only a list that says.
    rows_per_key: int

    def most_rows(self, keys: Sequence[Any]) -> int:
        return len(keys) * self.rows_per_key

    def _limited(self, query: SelectQuery) -> SelectQuery:
        return query

    def by_key(self, keys: Sequence[Any], rows: list[Any]) -> dict[Any, Any]:
        return {keys[number - 1]: list(group) for number, group in groupby(rows, _key_number)}


@lru_cache(maxsize=512)
def _narrowed(lookup: Lookup[..., Any], columns: Wanted) -> str:
    """The SQL for only these columns. PostgreSQL then does not compute the others."""
    text, available = lookup.compiled[:2]
    if columns is None:
        return text
    kept = (f"whole.{name}" for name in available if name in columns or name in lookup.essential)
    return f"SELECT {', '.join(kept)} FROM ({text}) AS whole"


def lookup[T, **P](row: type[T]) -> Callable[[Callable[P, SelectQuery]], Lookup[P, T]]:
    return lambda build: Lookup(build, row)


def list_lookup[T, **P](row: type[T]) -> Callable[[Callable[P, SelectQuery]], ListLookup[P, T]]:
    return lambda build: ListLookup(build, row)


def by[T](row: type[T], query: SelectQuery, *columns: TableColumn, home: str | None = None) -> Lookup[..., T]:
    """The row of `query` whose `columns` equal the key."""
    types = {column.name: Text() if isinstance(column.type, Text) else column.type for column in columns}
    found = Lookup(lambda *key: query.where(*map(eq, columns, key, strict=True)), row, types)
    found.home = home
    return found


def through[T](
    row: type[T], query: SelectQuery, index: Index, width: int, backward: bool = False
) -> Lookup[..., T]:
    """The first row of `query` that has the key in so many of the index's first columns."""
    types = {column.name: column.type for column in index.columns[:width]}
    return Lookup(lambda *key: index.read(query, *key, backward=backward), row, types)


@cache
def undeferred(table: Table) -> Lookup[..., Row]:
    """A record with all its values, however long, by its table's primary key."""
    return by(Row, select(*(column.label(records.name(column)) for column in table.c)), *table.primary_key)
