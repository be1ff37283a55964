"""What resolvers work with: the process's services, and one execution's caller."""

from asyncio import Future
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

from ..db.actors import Actor, Scope
from ..db.engine import scopes
from ..db.engine.database import Database
from ..db.engine.lookups import Lookup, Wanted
from .changes import Changes
from .exchanges import Exchange
from .feed import Feed
from .loaders import Keys, Loaders
from .waiting import WaitingClaims


class Services:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.load = Loaders(database).load
        self.feed = Feed(database, self.load)
        self.changes = Changes(database, self.load)
        self.claims = WaitingClaims(database, self.load)

    @classmethod
    @asynccontextmanager
    async def open(cls, database: Database) -> AsyncIterator[Self]:
        services = cls(database)
        try:
            yield services
        finally:
            for service in (services.feed, services.changes, services.claims):
                await service.close()


class Context:
    """A root field's context loads only what is in the token's scope, so no root field can forget to check.

    The fields beneath need no check, since no edge leaves its Conversation. Their loads are shared by all tokens.
    """

    __slots__ = ("_columns", "actor", "exchange", "scope", "services")

    def __init__(
        self,
        services: Services,
        actor: Actor,
        exchange: Exchange | None = None,
        columns: Wanted = None,
        is_root: bool = True,
    ) -> None:
        self.services = services
        self.actor = actor
        self.exchange = exchange
        self.scope: Scope | None = actor.scope if is_root else None
        self._columns = columns

    def for_field(self, columns: Wanted, is_root: bool) -> "Context":
        """The executor calls this for each field, with the columns that the fields beneath it read."""
        return Context(self.services, self.actor, self.exchange, columns, is_root)

    def with_scope_checked(self, checked: bool) -> "Context":
        return self.for_field(self._columns, checked)

    def load(self, lookup: Lookup[..., Any], keys: Keys) -> Future[list[Any]]:
        if (scope := self.scope) is not None:
            keys = [key and ((*key, *scope) if type(key) is tuple else (key, *scope)) for key in keys]
            lookup = scopes.scoped(lookup)
        return self.services.load(lookup, keys, self._columns)
