import asyncio

import pytest

from runroster.db.engine import connections, pools
from support import databases


@pytest.fixture
async def pool(database_url):
    pool = pools.Pool(2, lambda *_, **__: connections.connect(database_url))
    await pool.open()
    try:
        yield pool
    finally:
        await pool.close()


def backend(connection):
    return connection.fetchval("SELECT pg_backend_pid()")


async def test_many_callers_share_the_connections_and_leave_them_idle(pool):
    assert len(set(await asyncio.gather(*(pool.use(backend) for _ in range(50))))) == 2
    assert pool.usage() == (2, 0, 0)


async def test_a_connection_that_was_lost_while_idle_fails_nobody_and_frees_its_place(pool, sql):
    async def noticed():
        return pool._pool.get_size() == 0

    for _ in range(3):
        assert await sql.fetchval("SELECT pg_terminate_backend($1)", await pool.use(backend))
        await databases.until(noticed)
    assert len(set(await asyncio.gather(pool.use(backend), pool.use(backend)))) == 2


async def test_neither_an_idle_nor_a_busy_connection_is_used_after_it_expired(pool):
    async def expire_meanwhile(connection):
        idle = await pool.use(backend)
        await pool.expire()
        return {idle, await backend(connection)}

    expired = await pool.use(expire_meanwhile)
    assert len(expired) == 2
    assert expired.isdisjoint(await asyncio.gather(pool.use(backend), pool.use(backend)))
