"""Dataloaders that the whole process shares. They cache nothing, and each load is a column of keys.

Concurrent requests thus share one statement. It starts after its last key arrived, so no read is stale.
"""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from aiodataloader import DataLoader

from ..db.database import Database
from ..db.errors import Refusal
from ..db.lookups import Lookup

MAX_KEYS_PER_STATEMENT = 1000

Keys = Sequence[Any]


class ColumnLoader(DataLoader[Keys, Any]):
    def __init__(self, database: Database, lookup: Lookup) -> None:
        super().__init__(cache=False)
        self._database = database
        self._lookup = lookup

    async def batch_load_fn(self, columns: list[Keys]) -> list[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        if sum(map(len, columns)) <= MAX_KEYS_PER_STATEMENT:
            return await self._fetch(columns)
        return await self._fetch_apart(_groups(columns))

    async def _fetch_apart(self, groups: Iterator[list[Keys]]) -> list[Any]:
        return list(chain.from_iterable(await asyncio.gather(*map(self._fetch, groups))))

    async def _fetch(self, columns: list[Keys]) -> list[Any]:
        """For each column its values, or the exception that fails it."""
        keys = dict.fromkeys(chain.from_iterable(columns))
        keys.pop(None, None)
        try:
            found = await self._lookup.fetch(self._database, list(keys)) if keys else {}
        except Exception as error:
            if len(columns) == 1 or isinstance(error, Refusal):
                return [error] * len(columns)
            # One caller's key may be to blame, and must not fail the others.
            return await self._fetch_apart([column] for column in columns)
        return [list(map(found.get, column, repeat(self._lookup.missing))) for column in columns]


def _groups(columns: list[Keys]) -> Iterator[list[Keys]]:
    """The executor keeps a single column within the cap."""
    group: list[Keys] = []
    size = 0
    for column in columns:
        if group and size + len(column) > MAX_KEYS_PER_STATEMENT:
            yield group
            group, size = [], 0
        group.append(column)
        size += len(column)
    yield group


class Loaders:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loaders: dict[Lookup, ColumnLoader] = {}

    def load(self, lookup: Lookup, keys: Keys) -> asyncio.Future[list[Any]]:
        """A value for each key. A key of None finds nothing."""
        loader = self._loaders.get(lookup)
        if loader is None:
            loader = self._loaders[lookup] = ColumnLoader(self._database, lookup)
        return loader.load(keys)
