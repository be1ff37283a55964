import re
from contextlib import asynccontextmanager
from functools import partial

import pytest

from runroster.db.engine import connections, urls
from support import databases, lineups


@pytest.fixture
def locked(database_url):
    """`async with locked() as waiters` locks every Conversation, or a table. `waiters(n)` awaits n waits."""

    @asynccontextmanager
    async def lock(table=None):
        holder, observer = [await connections.connect(database_url) for _ in range(2)]
        try:
            async with holder.transaction():
                await holder.execute(
                    f"LOCK TABLE {table}" if table else "SELECT FROM agent_org_conversations FOR UPDATE"
                )
                yield partial(lineups.until_waiting, observer)
        finally:
            await holder.close()
            await observer.close()

    return lock


@pytest.fixture
def outage(postgres_url, database_url):
    """`async with outage()`: the test's database drops every connection and takes no new one."""
    name = urls.parse(database_url)["dbname"]

    @asynccontextmanager
    async def away():
        await databases.execute(
            postgres_url,
            f"ALTER DATABASE {name} ALLOW_CONNECTIONS false",
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'",
        )
        try:
            yield
        finally:
            await databases.execute(postgres_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    return away


@pytest.fixture
def metric():
    """`metric(text, 'name{label="value"}')` is that sample's value in a scrape."""
    return lambda text, sample: float(re.search(rf"^{re.escape(sample)} (\S+)$", text, re.MULTILINE)[1])
