"""Many reads that must agree with each other, as those of an export must."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

import asyncpg

from . import poolers, pools
from .database import Database

# It takes no lock that a write could wait for, so it may stay open for as long as its reader needs.
_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0"


class Snapshot(Database):
    """Every read sees the database as the first one did. They take turns on one connection."""

    _connection: asyncpg.Connection

    def __init__(self, url: str, pool_size: int, route: poolers.Route) -> None:
        super().__init__(url, pool_size, route)
        self._reading = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, pool_size: int = 1) -> AsyncIterator[Self]:
        async with super().open(url, pool_size) as snapshot:
            snapshot._connection = await snapshot._connect()
            try:
                await snapshot._connection.execute(_BEGIN)
                yield snapshot
            finally:
                snapshot._connection.terminate()

    async def fetch_sql(self, text: str, *arguments: Any) -> list[Any]:
        try:
            async with self._reading:
                return await self._connection.fetch(text, *arguments)
        except pools.OUTAGES as error:
            raise self._outages.refusal(error, "The database is busy or cannot be reached.") from error
