"""What resolvers work with: the process's services, and one execution's caller."""

from asyncio import Future
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

from ..db.engine.database import Database
from ..db.engine.lookups import Lookup
from ..db.engine.writes import Actor
from . import optional_columns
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
    __slots__ = ("_left_out", "actor", "long_bytes", "services")

    def __init__(self, services: Services, actor: Actor, left_out: frozenset[str] = frozenset()) -> None:
        self.services = services
        self.actor = actor
        self._left_out = left_out
        # How much long text this execution has asked for. Only leaves do, and they get the execution's own context.
        self.long_bytes = 0

    def for_fields(self, names: frozenset[str]) -> "Context":
        """The context for a field that has these beneath it. The executor calls this."""
        return Context(self.services, self.actor, optional_columns.unread(names))

    def load(self, lookup: Lookup, keys: Keys) -> Future[list[Any]]:
        return self.services.load(lookup, keys, self._left_out)
