"""Statements and transactions on pooled connections, and the one place where an outage becomes UNAVAILABLE."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Self

import asyncpg

from .. import times
from ..actors import Party
from ..errors import Refusal
from . import batches, connections, lines, outages, poolers, pools
from .doorbell import Doorbell, Listener
from .shares import Slots
from .statements import Call

STATEMENT_SECONDS = 10
LOCK_SECONDS = 5

# Neither a stuck lock nor a frozen replica may hold a Conversation for long.
_TIMEOUTS = {"lock_timeout": f"'{LOCK_SECONDS}s'", "idle_in_transaction_session_timeout": "'15s'"}
# Every statement is a few index probes, so one plan serves all arguments. What is switched off here is used only
# where nothing else will do, which lets a statement choose its index: see `plans`.
PLANNING = {
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
    "enable_seqscan": "off",
    "enable_sort": "off",
    "enable_incremental_sort": "off",
    # A hash index has several pages even when it is empty, and would lose to a scan of a wider index for that.
    "random_page_cost": "0",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "max_parallel_workers_per_gather": "0",
}
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"


def _set(command: str, settings: dict[str, str]) -> str:
    return "".join(f"{command} {name} = {value};" for name, value in settings.items())


class Database:
    def __init__(self, url: str, pool_size: int, route: poolers.Route) -> None:
        self.url = url
        self._follow(route)
        self._outages = outages.Outages()
        self.doorbell = Doorbell(self.fetch)
        # Writes may wait on locks, so they are never given the whole pool.
        for_writes = max(1, pool_size - max(1, pool_size // 5))
        self._write_slots = asyncio.Semaphore(for_writes)
        # Shared transactions carry the heartbeats, and so have slots that other writes cannot take.
        for_single_writes = max(1, for_writes - batches.MOST_AT_ONCE)
        self._single_slots = Slots(for_single_writes, for_single_writes, for_single_writes)
        # Nor can the reads that clients ask for take every connection.
        for_reads = max(1, pool_size - batches.MOST_AT_ONCE)
        self.read_slots = Slots(for_reads - for_reads // 4, for_reads - for_reads // 8, for_reads)
        # Only so many of those may wait for a Conversation that another process has locked.
        self.lock_waiters = asyncio.Semaphore(for_single_writes // 2)
        self.lines = lines.Lines()
        self.batches = batches.Batches(self.transaction)
        self._pool = pools.Pool(pool_size, self._connect)
        self.usage = self._pool.usage

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, pool_size: int = 10) -> AsyncIterator[Self]:
        database = cls(url, pool_size, await poolers.find_route(url))
        await database._pool.open()
        try:
            yield database
        finally:
            await database.batches.close()
            await database.doorbell.close()
            await database._pool.close()

    def _follow(self, route: poolers.Route) -> None:
        self.route = route
        self.behind_pooler = not route.keeps_sessions
        if self.behind_pooler:
            logging.getLogger(__name__).info("The database is behind a pooler, so no plans are kept")
        # A pooler in transaction mode keeps no settings or prepared statements between transactions.
        self._begin = f"{_BEGIN};{_set('SET LOCAL', _TIMEOUTS | PLANNING)}" if self.behind_pooler else _BEGIN

    async def _connect(self, *_: Any, **__: Any) -> asyncpg.Connection:
        route = self.route
        try:
            connection = await connections.connect(
                self.url,
                command_timeout=STATEMENT_SECONDS,
                statement_cache_size=500 if route.keeps_sessions else 0,
                max_cached_statement_lifetime=0,
            )
        except Refusal as refusal:
            # Its message names the host and the user, and this one reaches callers who have no token yet.
            raise self._outages.refusal(refusal, "The database cannot be reached.") from refusal
        self._outages.connected()
        try:
            if route is poolers.Route.DIRECT and not await poolers.is_direct(connection):
                # A pooler has taken over the address, or stands before another of the URL's hosts.
                connection.terminate()
                self._follow(poolers.Route.UNKNOWN)
                return await self._connect()
            await times.carry_as_integers(connection)
            if route.keeps_sessions:
                await connection.execute(_set("SET", _TIMEOUTS | PLANNING))
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def check_writable(self) -> None:
        query = "SELECT current_setting('transaction_read_only')::boolean"
        if await self._use(lambda connection: connection.fetchval(query)):
            # New connections may find the primary, or find that the setting has been lifted.
            await self._pool.expire()
            raise outages.read_only()

    def fetch[T](self, call: Call[T]) -> Awaitable[list[T]]:
        return self.fetch_sql(*call.bound())

    def fetch_sql(self, text: str, *arguments: Any) -> Awaitable[list[Any]]:
        """Run one statement by itself, on a snapshot that is taken after this call."""

        def fetch(connection: asyncpg.Connection) -> Awaitable[list[Any]]:
            return connection.fetch(text, *arguments)

        # Behind a pooler only a transaction can have the planner's settings.
        return self._use(partial(self._transact, fetch, "") if self.behind_pooler else fetch)

    def listen(self, listener: Listener) -> None:
        """Pass it the rings of every replica. A pooler in transaction mode delivers only this process's."""
        self.doorbell.add_listener(listener, None if self.behind_pooler else self.url)

    async def write[T](self, party: Party, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        """The transaction of a single write."""
        if not self._single_slots.try_to_take(party):
            await self.wait_for(self._single_slots, party)
        try:
            return await self.transaction(work)
        finally:
            self._single_slots.release(party)

    def wait_for(self, slots: Slots, party: Party) -> Awaitable[None]:
        return self._pool.wait_for(partial(slots.acquire, party))

    async def transaction[T](
        self, work: Callable[[asyncpg.Connection], Awaitable[T]], lock_timeout: str = ""
    ) -> T:
        await self._take(self._write_slots)
        try:
            return await self._use(partial(self._transact, work, lock_timeout))
        finally:
            self._write_slots.release()

    async def _transact[T](
        self,
        work: Callable[[asyncpg.Connection], Awaitable[T]],
        lock_timeout: str,
        connection: asyncpg.Connection,
    ) -> T:
        try:
            shorter = lock_timeout and f";SET LOCAL lock_timeout = '{lock_timeout}'"
            await connection.execute(self._begin + shorter)
            result = await work(connection)
            await connection.execute("COMMIT")
        except BaseException:
            await _roll_back(connection)
            raise
        return result

    def _take(self, slots: asyncio.Semaphore) -> Awaitable[object]:
        return self._pool.wait_for(slots.acquire) if slots.locked() else slots.acquire()

    async def _use[T](self, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        try:
            return await self._pool.use(work)
        except pools.OUTAGES as error:
            # asyncpg counts an argument that it cannot encode as an InterfaceError.
            if isinstance(error, ValueError):
                raise
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                # After a failover, these connections lead to a standby.
                await self._pool.expire()
            raise self._outages.refusal(error, "The database is busy or cannot be reached.") from error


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
