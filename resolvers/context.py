"""What resolvers work with: the process's services, and one execution's caller."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from ..db.database import Database
from ..db.writes import Actor
from .feed import Feed
from .loaders import Loaders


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
    __slots__ = ("actor", "load", "long_bytes", "services")

    def __init__(self, services: Services, actor: Actor) -> None:
        self.services = services
        self.actor = actor
        self.load = services.load
        # How much long text this execution has asked for.
        self.long_bytes = 0
