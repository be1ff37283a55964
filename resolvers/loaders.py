"""Dataloaders that the whole process shares. They cache nothing, and each load is a column of keys.

Concurrent requests thus share one statement. It starts after its last key arrived, so no read is stale.
"""

import asyncio
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

from aiodataloader import DataLoader, Loader, dispatch_queue

from ..db.engine.database import Database
from ..db.engine.lookups import Lookup
from ..db.errors import Refusal

# With one large batch, all requests would wait for PostgreSQL together and then PostgreSQL for them. Once it has
# batches to work on, larger ones cost less for each key.
MOST_GROWTH = 3

Keys = Sequence[Any]
# A column of keys, and the columns of their rows that the caller will not read.
Load = tuple[Keys, frozenset[str]]


class ColumnLoader(DataLoader[Load, Any]):
    def __init__(self, database: Database, lookup: Lookup) -> None:
        super().__init__(cache=False)
        self._database = database
        self._lookup = lookup
        self._queued_keys = self._running = 0

    def do_resolve_reject(self, key: Load, future: asyncio.Future[Any]) -> None:
        """Queue a column. aiodataloader's own cap counts columns, and it spends a task on each dispatch.

        A single column is never split: the executor keeps it to 1,000 keys.
        """
        most = self._lookup.keys_per_batch * min(1 + self._running, MOST_GROWTH)
        if self._queued_keys + len(key[0]) > most:
            self._dispatch()
        if not self._queue:
            self.loop.call_soon(self._dispatch)
        self._queue.append(Loader(key, future))
        self._queued_keys += len(key[0])

    def _dispatch(self) -> None:
        self._queued_keys = 0
        if self._queue:
            self._running += 1
            dispatch_queue(self)

    async def batch_load_fn(self, loads: list[Load]) -> list[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        try:
            return await self._load(loads)
        finally:
            self._running -= 1

    async def _load(self, loads: list[Load]) -> list[Any]:
        """For each column its values, or the exception that fails it."""
        columns, left_out = zip(*loads, strict=True)
        keys = dict.fromkeys(chain.from_iterable(columns))
        keys.pop(None, None)
        try:
            unread = frozenset.intersection(*set(left_out))
            found = await self._lookup.fetch(self._database, list(keys), unread) if keys else {}
        except Exception as error:
            if len(columns) == 1 or isinstance(error, Refusal):
                return [error] * len(columns)
            # One caller's key may be to blame, and must not fail the others.
            return [(await self._load([load]))[0] for load in loads]
        return [list(map(found.get, column, repeat(self._lookup.missing))) for column in columns]


class Loaders:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loaders: dict[Lookup, ColumnLoader] = {}

    def load(
        self, lookup: Lookup, keys: Keys, left_out: frozenset[str] = frozenset()
    ) -> asyncio.Future[list[Any]]:
        """A value for each key. A key of None finds nothing."""
        loader = self._loaders.get(lookup)
        if loader is None:
            loader = self._loaders[lookup] = ColumnLoader(self._database, lookup)
        return loader.load((keys, left_out))
