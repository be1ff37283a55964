import pytest

from support import databases
from support import local as local_api


@pytest.fixture
async def local(database_url):
    """An admin's client with no watchdog behind it: nothing is purged until the test says so."""
    async with local_api.client(database_url) as client:
        yield client


@pytest.fixture
def refused(api, sql):
    """Like `api.refusal`, and shows that nothing changed."""

    async def refusal(name, /, **input):
        before = await databases.snapshot(sql)
        extensions = await api.refusal(name, **input)
        assert await databases.snapshot(sql) == before
        return extensions

    return refusal
