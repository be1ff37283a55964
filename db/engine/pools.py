"""asyncpg's pool, with a limit on the wait for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import asyncpg

from ..errors import unavailable

WAIT_SECONDS = 3
CLEANUP_SECONDS = 2

OUTAGES = (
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

# The time limit of the wait that the current task is in.
_wait_limit: ContextVar[asyncio.Timeout | None] = ContextVar("wait_limit", default=None)


async def _keep_state(connection: asyncpg.Connection) -> None:
    """asyncpg's default reset would cost a round trip and undo the settings."""


class Pool:
    def __init__(self, size: int, connect: Callable[..., Awaitable[asyncpg.Connection]]) -> None:
        self._connect = connect
        self._pool = asyncpg.create_pool(
            min_size=0, max_size=size, max_queries=2**62, connect=self._fill_place, reset=_keep_state
        )
        self._waiting = 0
        # One idle connection stays checked out: a trip through asyncpg's pool is a tenth of a small read's time.
        self._spare: Any = None
        self._generation = 0

    async def open(self) -> None:
        await self._pool

    async def close(self) -> None:
        await self.expire()
        with suppress(*OUTAGES):
            await asyncio.wait_for(self._pool.close(), CLEANUP_SECONDS)

    async def expire(self) -> None:
        """Replace every connection, each as soon as it is idle."""
        self._generation += 1
        await self._pool.expire_connections()
        if spare := self._take_spare():
            await self._release(spare, CLEANUP_SECONDS)

    def usage(self) -> tuple[int, int, int]:
        """Connections open, connections in use, and callers waiting for one."""
        self._spare = self._take_spare()
        size = self._pool.get_size()
        return size, size - self._pool.get_idle_size() - (self._spare is not None), self._waiting

    async def use[T](self, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        pool, generation = self._pool, self._generation
        # Timers are a good part of a statement's cost, so they are set only where there may be a wait.
        connection: Any = self._take_spare() or await (
            pool.acquire() if pool.get_idle_size() else self.wait_for(pool.acquire)
        )
        try:
            result = await work(connection)
        except BaseException:
            await self._release(connection, CLEANUP_SECONDS)
            raise
        if self._spare is None and not self._waiting and generation == self._generation:
            self._spare = connection
        else:
            await self._release(connection, None)
        return result

    async def wait_for[T](self, acquire: Callable[[], Awaitable[T]]) -> T:
        self._waiting += 1
        limit = asyncio.timeout(WAIT_SECONDS)
        outside = _wait_limit.set(limit)
        try:
            async with limit:
                return await acquire()
        except TimeoutError:
            raise unavailable("No database connection became free in time.") from None
        finally:
            self._waiting -= 1
            _wait_limit.reset(outside)

    async def _fill_place(self, *arguments: Any, **options: Any) -> asyncpg.Connection:
        """The caller's wait for a place is over. Connecting has its own limit, which the URL may raise."""
        if (limit := _wait_limit.get()) and not limit.expired():
            limit.reschedule(None)
        return await self._connect(*arguments, **options)

    def _take_spare(self) -> Any:
        spare, self._spare = self._spare, None
        if spare is not None:
            try:
                if not spare.is_closed():
                    return spare
                spare.terminate()
            except asyncpg.InterfaceError:
                pass  # It was lost, and asyncpg has taken it back.
        return None

    async def _release(self, connection: Any, patience: float | None) -> None:
        with suppress(*OUTAGES):
            await self._pool.release(connection, timeout=patience)
