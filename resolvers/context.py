"""What resolvers work with: the process's services, and one execution's caller."""

from asyncio import Future
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

from ..db.engine.database import Database
from ..db.engine.lookups import Lookup, Wanted
from ..db.engine.writes import Actor
from .feed import Feed
from .loaders import Keys, Loaders


class Services:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.load = Loaders(database).load
        self.feed = Feed(database, self.load)

    @classmethod
    @asynccontextmanager
    async def open(cls, database: Database) -> AsyncIterator[Self]:
        services = cls(database)
        try:
            yield services
        finally:
            await services.feed.close()


class Context:
    __slots__ = ("_columns", "actor", "services")

    def __init__(self, services: Services, actor: Actor, columns: Wanted = None) -> None:
        self.services = services
        self.actor = actor
        self._columns = columns

    def for_reads(self, columns: Wanted) -> "Context":
        """A context that loads only these columns. The executor makes one for each field with others beneath it."""
        return Context(self.services, self.actor, columns)

    def load(self, lookup: Lookup[..., Any], keys: Keys) -> Future[list[Any]]:
        return self.services.load(lookup, keys, self._columns)
