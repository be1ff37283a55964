"""Dataloaders that the whole process shares. They cache nothing, and each load is a list of keys.

Concurrent requests thus share one statement. It starts after its last key arrived, so no read is stale.
"""

import asyncio
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

from aiodataloader import DataLoader, Loader, dispatch_queue

from ..db.actors import NOBODY, Party
from ..db.engine.database import Database
from ..db.engine.lookups import Lookup, Wanted
from ..db.errors import Refusal
from ..executor import union

# With one large batch, all requests would wait for PostgreSQL together and then PostgreSQL for them. Once it has
# batches to work on, larger ones cost less for each key.
MOST_GROWTH = 3

Keys = Sequence[Any]
Request = tuple[Keys, Wanted, Party]
# `Loaders.load`, for whole rows.
Load = Callable[[Lookup[..., Any], Keys], asyncio.Future[list[Any]]]


class VectorLoader(DataLoader[Request, Any]):
    def __init__(self, database: Database, lookup: Lookup[..., Any]) -> None:
        super().__init__(cache=False)
        self._database = database
        self._lookup = lookup
        self._queued_keys = self._running = 0

    def do_resolve_reject(self, key: Request, future: asyncio.Future[Any]) -> None:
        """Queues a list of keys, whole: the executor keeps one to 1,000 keys.

        This overrides aiodataloader's queueing, whose cap counts lists and which spends a task on each batch.
        The cap on keys gains 25% on the benchmark's 100 Sessions, and sparing the task 3% on a lone `ownerRun`.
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

    async def batch_load_fn(self, loads: list[Request]) -> list[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        try:
            return await self._load(loads)
        finally:
            self._running -= 1

    async def _load(self, loads: list[Request]) -> list[Any]:
        """For each load its values, or the exception that fails it."""
        vectors, wanted, parties = zip(*loads, strict=True)
        keys = dict.fromkeys(chain.from_iterable(vectors))
        keys.pop(None, None)
        try:
            found = await self._fetch(_in_common(set(parties)), list(keys), union(wanted)) if keys else {}
        except Exception as error:
            if len(vectors) == 1 or isinstance(error, Refusal):
                return [error] * len(vectors)
            # One caller's key may be to blame, and must not fail the others.
            return [(await self._load([load]))[0] for load in loads]
        return [list(map(found.get, vector, repeat(self._lookup.missing))) for vector in vectors]

    async def _fetch(self, party: Party, keys: list[Any], columns: Wanted) -> dict[Any, Any]:
        database = self._database
        if not database.read_slots.try_to_take(party):
            await database.wait_for(database.read_slots, party)
        try:
            return await self._lookup.fetch(database, keys, columns)
        finally:
            database.read_slots.release(party)


def _in_common(parties: set[Party]) -> Party:
    """Whose share a batch counts towards. One party's loads must not wait in the line of another."""
    if len(parties) == 1:
        return parties.pop()
    families = {party.family for party in parties}
    return Party(families.pop(), "") if len(families) == 1 else NOBODY


class Loaders:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loaders: dict[Lookup[..., Any], VectorLoader] = {}

    def load(
        self, lookup: Lookup[..., Any], keys: Keys, columns: Wanted = None, party: Party = NOBODY
    ) -> asyncio.Future[list[Any]]:
        """A value for each key. A key of None finds nothing."""
        loader = self._loaders.get(lookup)
        if loader is None:
            loader = self._loaders[lookup] = VectorLoader(self._database, lookup)
        return loader.load((keys, columns, party))
