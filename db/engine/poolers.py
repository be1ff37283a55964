"""Whether a connection has a PostgreSQL backend to itself, or a pooler lends it one for each transaction.

Settings and prepared statements live in the backend. Through a pooler they would be lost to us and left to
strangers, so a backend counts as our own only once it has been seen to behave so.
"""

import asyncio
from contextlib import AsyncExitStack
from enum import Enum, auto

import asyncpg

from ..errors import Refusal, unavailable
from . import connections, pools

# How long a pooler may make a statement wait for a backend, and how long a backend may take to exit.
ANSWER_SECONDS = 2
EXIT_SECONDS = 0.5
_ROUNDS = 4
_FAILURES = (asyncpg.PostgresError, *pools.OUTAGES)


class Route(Enum):
    # PostgreSQL itself answered the handshake.
    DIRECT = auto()
    # A proxy, such as Neon's, gives each client a backend that ends with it.
    RELAYED = auto()
    # Two clients met in one backend, or one client moved between backends.
    SHARED = auto()
    # Neither could be shown. A pooler in session mode looks like this, and by chance any other pooler may.
    UNKNOWN = auto()

    @property
    def keeps_sessions(self) -> bool:
        return self in (Route.DIRECT, Route.RELAYED)


async def is_direct(connection: asyncpg.Connection) -> bool:
    """Whether the id from the handshake is the backend's. Anything in between may make one up."""
    # A statement without arguments is not prepared, so it leaves nothing behind in a pooler's backend.
    return (
        await connection.execute(f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}")
        == "SELECT 1"
    )


async def find_route(url: str) -> Route:
    async with AsyncExitStack() as stack:
        first = await connections.connect(url, statement_cache_size=0)
        stack.callback(first.terminate)
        try:
            if await is_direct(first):
                return Route.DIRECT
        except _FAILURES as error:
            raise unavailable("The database took a connection, but did not answer on it.") from error
        try:
            second = await connections.connect(url, statement_cache_size=0)
            stack.callback(second.terminate)
            route = await _observe(first, second)
        except (Refusal, *_FAILURES):
            return Route.UNKNOWN
    # What one host was seen to do says nothing of the next.
    return Route.UNKNOWN if route is Route.RELAYED and connections.has_several_hosts(url) else route


async def _observe(first: asyncpg.Connection, second: asyncpg.Connection) -> Route:
    # Each client asks twice in a row, or a pooler that takes two backends in turn would seem to keep them apart.
    backends: dict[asyncpg.Connection, object] = {}
    for client in (first, first, second, second) * _ROUNDS:
        backend = await client.fetchval("SELECT pg_backend_pid()", timeout=ANSWER_SECONDS)
        if backends.setdefault(client, backend) != backend or len(set(backends.values())) < len(backends):
            return Route.SHARED

    async def first_backend_lives() -> bool:
        query = f"SELECT FROM pg_stat_activity WHERE pid = {backends[first]}"
        return await second.execute(query, timeout=ANSWER_SECONDS) == "SELECT 1"

    # So far a busy pooler could have been lucky. But a pooler keeps a backend when its client leaves.
    if not await first_backend_lives():
        return Route.UNKNOWN
    await first.close(timeout=ANSWER_SECONDS)
    clock = asyncio.get_running_loop().time
    deadline = clock() + EXIT_SECONDS
    while await first_backend_lives():
        if clock() > deadline:
            return Route.UNKNOWN
        await asyncio.sleep(0.01)
    return Route.RELAYED
