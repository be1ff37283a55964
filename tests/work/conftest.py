import pytest

from runroster.db import recovery
from support import servers, teams


@pytest.fixture
async def team(api, sql):
    """The RUNNING Run `r1` of the Conversation `c`."""
    return await teams.create(api, sql)


@pytest.fixture
def patient_watchdog(monkeypatch):
    """It keeps its place in a lock's queue for as long as a test takes to line up a rival."""
    monkeypatch.setattr(recovery, "QUEUE_TIMEOUT", "10s")


@pytest.fixture
async def replica(database_url):
    """A second server on the test's database."""
    async with servers.running(database_url) as running:
        yield running
