"""Statements and transactions on pooled connections, and the one place where an outage becomes UNAVAILABLE."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

import asyncpg

from .. import times
from ..errors import Refusal, unavailable
from . import connections, pools
from .doorbell import Doorbell
from .statements import Call

T = TypeVar("T")

STATEMENT_SECONDS = 10

# Neither a stuck lock nor a frozen replica may hold a Conversation for long.
_TIMEOUTS = {"lock_timeout": "'5s'", "idle_in_transaction_session_timeout": "'15s'"}
# Every statement is a few index probes, so one plan serves all arguments. A plan is kept for as long as its
# connection, and one made while a table was small must not scan that table once it is large.
PLANNING = {
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "max_parallel_workers_per_gather": "0",
}
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"


def _set(command: str, settings: dict[str, str]) -> str:
    return "".join(f"{command} {name} = {value};" for name, value in settings.items())


async def _is_behind_pooler(url: str) -> bool:
    connection = await connections.connect(url, statement_cache_size=0)
    try:
        # A pooler makes up the process id that it gives its client.
        return await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid()
    finally:
        await connection.close()


class Database:
    def __init__(self, url: str, pool_size: int, behind_pooler: bool) -> None:
        self.url = url
        self.behind_pooler = behind_pooler
        self.doorbell = Doorbell(self.fetch)
        # Writes may wait on locks, so they are never given the whole pool.
        self._write_slots = asyncio.Semaphore(max(1, pool_size - max(1, pool_size // 5)))
        # A pooler in transaction mode keeps no settings or prepared statements between transactions.
        self._begin = f"{_BEGIN};{_set('SET LOCAL', _TIMEOUTS)}" if behind_pooler else _BEGIN
        self._pool = pools.Pool(pool_size, self._connect)
        self.usage = self._pool.usage

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, pool_size: int = 10) -> AsyncIterator[Self]:
        database = cls(url, pool_size, await _is_behind_pooler(url))
        await database._pool.open()
        try:
            yield database
        finally:
            await database.doorbell.close()
            await database._pool.close()

    async def _connect(self, *_: Any, **__: Any) -> asyncpg.Connection:
        try:
            connection = await connections.connect(
                self.url,
                command_timeout=STATEMENT_SECONDS,
                statement_cache_size=0 if self.behind_pooler else 500,
                max_cached_statement_lifetime=0,
            )
        except Refusal as refusal:
            # Its message names the host and the user, and this one reaches callers who have no token yet.
            raise unavailable("The database cannot be reached.") from refusal
        try:
            await times.carry_as_integers(connection)
            if not self.behind_pooler:
                await connection.execute(_set("SET", _TIMEOUTS | PLANNING))
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def ping(self) -> None:
        await self._use(lambda connection: connection.execute("SELECT 1"))

    def fetch(self, call: Call[T]) -> Awaitable[list[T]]:
        return self.fetch_sql(*call.bound())

    def fetch_sql(self, text: str, *arguments: Any) -> Awaitable[list[Any]]:
        """Run one statement outside any transaction, on a snapshot that is taken after this call."""
        return self._use(lambda connection: connection.fetch(text, *arguments))

    async def transaction(self, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        async def transact(connection: asyncpg.Connection) -> T:
            try:
                await connection.execute(self._begin)
                result = await work(connection)
                await connection.execute("COMMIT")
            except BaseException:
                await _roll_back(connection)
                raise
            return result

        slots = self._write_slots
        await (self._pool.wait_for(slots.acquire) if slots.locked() else slots.acquire())
        try:
            return await self._use(transact)
        finally:
            slots.release()

    async def _use(self, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        try:
            return await self._pool.use(work)
        except pools.OUTAGES as error:
            # asyncpg counts an argument that it cannot encode as an InterfaceError.
            if isinstance(error, ValueError):
                raise
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                # After a failover, these connections lead to a standby.
                await self._pool.expire()
            raise unavailable("The database is busy or cannot be reached.") from error


async def _roll_back(connection: asyncpg.Connection) -> None:
    """Leave no transaction open: a connection that cannot roll back at once is dropped."""
    try:
        async with asyncio.timeout(pools.CLEANUP_SECONDS):
            await connection.execute("ROLLBACK")
    except BaseException as error:
        with suppress(asyncpg.InterfaceError):
            connection.terminate()
        if not isinstance(error, Exception):
            raise
