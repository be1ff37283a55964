"""What resolvers work with: the process's services, and one execution's caller."""

from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self

from ..db.actors import Actor, Scope
from ..db.engine import scopes
from ..db.engine.database import Database
from ..db.engine.lookups import Lookup, Wanted
from .budgets import reading
from .budgets.accounts import Account, Budgets
from .changes import Changes
from .exchanges import Exchange
from .feed import Feed
from .loaders import Keys, Loaders
from .polling import Reader
from .waiting import WaitingClaims


class Services:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.budgets = Budgets()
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
            services.budgets.threads.shutdown(wait=False)


class Context:
    """A root field's context loads only what is in the token's scope, so no root field can forget to check.

    The fields beneath need no check, since no edge leaves its Conversation. Their loads are shared by all tokens.
    """

    __slots__ = ("_columns", "account", "actor", "exchange", "scope", "services")

    def __init__(
        self,
        services: Services,
        actor: Actor,
        account: Account,
        exchange: Exchange | None = None,
        columns: Wanted = None,
        is_root: bool = True,
    ) -> None:
        self.services = services
        self.actor = actor
        self.account = account
        self.exchange = exchange
        self.scope: Scope | None = actor.scope if is_root else None
        self._columns = columns

    def for_field(self, columns: Wanted, is_root: bool) -> Context:
        """The executor calls this for each field, with the columns that the fields beneath it read."""
        return Context(self.services, self.actor, self.account, self.exchange, columns, is_root)

    def with_scope_checked(self, checked: bool) -> Context:
        return self.for_field(self._columns, checked)

    def reader(self) -> Reader:
        """For a subscription whose scope has been checked."""
        return Reader(self.account, self.for_field(None, False).load)

    def load(self, lookup: Lookup[..., Any], keys: Keys) -> Awaitable[list[Any]]:
        if (scope := self.scope) is not None:
            keys = [key and ((*key, *scope) if type(key) is tuple else (key, *scope)) for key in keys]
            lookup = scopes.scoped(lookup)
        account, columns = self.account, self._columns
        size = lookup.most_rows(keys) * reading.row_bytes(columns)
        if account.used + size <= reading.UNWEIGHED_BYTES and account.try_to_use(size):
            return self.services.load(lookup, keys, columns, account.party)
        return self._load_in_parts(lookup, keys, [size // max(1, len(keys))] * len(keys))

    def load_long(self, lookup: Lookup[..., Any], keys: Keys, lengths: Sequence[int]) -> Awaitable[list[Any]]:
        """Loads rows with deferred values, of which each key has so many bytes. It checks no scope."""
        rest = reading.row_bytes(self._columns)
        return self._load_in_parts(lookup, keys, [rest + length for length in lengths])

    def _load_in_parts(self, lookup: Lookup[..., Any], keys: Keys, sizes: list[int]) -> Awaitable[list[Any]]:
        fetch = partial(self.services.load, lookup, columns=self._columns, party=self.account.party)
        return reading.in_parts(self.account, fetch, lookup, keys, sizes)
