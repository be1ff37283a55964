"""The connection pool, and the one place where an outage becomes UNAVAILABLE."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

import asyncpg

from . import connections, times
from .doorbell import Doorbell
from .errors import Code, Refusal
from .statements import Row, Statement

T = TypeVar("T")

MAX_WAITING = 1000
WAIT_SECONDS = 3
STATEMENT_SECONDS = 10
CLEANUP_SECONDS = 2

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

_OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.InvalidTransactionStateError,
    asyncpg.LockNotAvailableError,
)


def _unavailable(cause: str) -> Refusal:
    return Refusal(Code.UNAVAILABLE, f"{cause} Retry with the same ids.")


def _set(command: str, settings: dict[str, str]) -> str:
    return "".join(f"{command} {name} = {value};" for name, value in settings.items())


async def _is_behind_pooler(url: str) -> bool:
    connection = await connections.connect(url, statement_cache_size=0)
    try:
        # A pooler makes up the process id that it gives its client.
        return await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid()
    finally:
        await connection.close()


async def _keep_state(connection: asyncpg.Connection) -> None:
    """asyncpg's default reset would cost a round trip and undo the settings."""


class Database:
    def __init__(self, url: str, pool_size: int, behind_pooler: bool) -> None:
        self.url = url
        self.behind_pooler = behind_pooler
        self.doorbell = Doorbell(self.fetch)
        self._waiting = 0
        # Writes may wait on locks, so they are never given the whole pool.
        self._write_slots = asyncio.Semaphore(max(1, pool_size - max(1, pool_size // 5)))
        # A pooler in transaction mode keeps no settings or prepared statements between transactions.
        self._begin = f"{_BEGIN};{_set('SET LOCAL', _TIMEOUTS)}" if behind_pooler else _BEGIN
        self._pool = asyncpg.create_pool(
            min_size=0, max_size=pool_size, max_queries=2**62, connect=self._connect, reset=_keep_state
        )

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, pool_size: int = 10) -> AsyncIterator[Self]:
        database = cls(url, pool_size, await _is_behind_pooler(url))
        await database._pool
        try:
            yield database
        finally:
            await database.doorbell.close()
            with suppress(*_OUTAGES):
                await asyncio.wait_for(database._pool.close(), CLEANUP_SECONDS)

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
            raise _unavailable("The database cannot be reached.") from refusal
        try:
            await times.carry_as_integers(connection)
            if not self.behind_pooler:
                await connection.execute(_set("SET", _TIMEOUTS | PLANNING))
        except BaseException:
            connection.terminate()
            raise
        return connection

    def usage(self) -> tuple[int, int, int]:
        """Connections open, connections in use, and callers waiting for one."""
        size = self._pool.get_size()
        return size, size - self._pool.get_idle_size(), self._waiting

    async def ping(self) -> None:
        await self._use(lambda connection: connection.execute("SELECT 1"))

    def fetch(self, statement: Statement, /, **values: Any) -> Awaitable[list[Row]]:
        """Run one statement outside any transaction, on a snapshot that is taken after this call."""
        return self._use(lambda connection: connection.fetch(*statement.bind(values)))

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
        await (self._wait_for(slots.acquire) if slots.locked() else slots.acquire())
        try:
            return await self._use(transact)
        finally:
            slots.release()

    async def _wait_for(self, acquire: Callable[[], Awaitable[T]]) -> T:
        if self._waiting >= MAX_WAITING:
            raise _unavailable("Too many requests are waiting for the database.")
        self._waiting += 1
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                return await acquire()
        except TimeoutError:
            raise _unavailable("No database connection became free in time.") from None
        finally:
            self._waiting -= 1

    async def _use(self, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        try:
            # Timers are a good part of a statement's cost, so they are set only where there may be a wait.
            pool = self._pool
            connection: Any = await (pool.acquire() if pool.get_idle_size() else self._wait_for(pool.acquire))
            patience = CLEANUP_SECONDS
            try:
                result = await work(connection)
                patience = None
                return result
            finally:
                with suppress(*_OUTAGES):
                    await pool.release(connection, timeout=patience)
        except _OUTAGES as error:
            # asyncpg counts an argument that it cannot encode as an InterfaceError.
            if isinstance(error, ValueError):
                raise
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                # After a failover, these connections lead to a standby.
                await self._pool.expire_connections()
            raise _unavailable("The database is busy or cannot be reached.") from error


async def _roll_back(connection: asyncpg.Connection) -> None:
    """Leave no transaction open: a connection that cannot roll back at once is dropped."""
    try:
        async with asyncio.timeout(CLEANUP_SECONDS):
            await connection.execute("ROLLBACK")
    except BaseException as error:
        with suppress(asyncpg.InterfaceError):
            connection.terminate()
        if not isinstance(error, Exception):
            raise
