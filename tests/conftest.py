"""Every test gets a database of its own, cloned from a migrated template in a PostgreSQL of the tests' own."""

import asyncio
import itertools
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from runroster.db.control import recovery
from runroster.db.engine import connections
from runroster.migrations.runner import migrate
from runroster.postgres import cluster
from support import databases, poolers, servers, teams
from support import local as local_api
from support.commands import Commands

settings.register_profile(
    "runroster", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("runroster")

# A shell starts a background job with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def postgres_url():
    with tempfile.TemporaryDirectory(prefix="runroster-tests-") as folder:
        # As root the server runs as another user, who must be able to pass through.
        Path(folder).chmod(0o711)
        with cluster.running(Path(folder) / "data") as url:
            yield url


@pytest.fixture(scope="session")
def template(postgres_url):
    async def create():
        # Nothing here outlives the test run. Tests of durability start clusters of their own.
        await databases.execute(postgres_url, "ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
        await databases.execute(postgres_url, "CREATE DATABASE migrated")
        await migrate(databases.named(postgres_url, "migrated"))

    asyncio.run(create())
    return "migrated"


def _database(postgres_url, template):
    name = f"test_{next(_numbers)}"
    databases.execute_now(postgres_url, f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")
    yield databases.named(postgres_url, name)
    databases.execute_now(postgres_url, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def empty_database_url(postgres_url):
    yield from _database(postgres_url, "template0")


@pytest.fixture
def database_url(postgres_url, template):
    yield from _database(postgres_url, template)


@pytest.fixture
def pooled_url(empty_database_url):
    """An empty database behind PgBouncer."""
    with poolers.running(empty_database_url) as url:
        yield url


@pytest.fixture
def runroster(database_url):
    """Commands on the test's database."""
    return Commands(database_url=database_url)


@pytest.fixture
async def sql(database_url):
    """A raw connection to the test's database."""
    connection = await connections.connect(database_url)
    yield connection
    await connection.close()


@pytest.fixture
async def server(database_url):
    """Runroster in this process, on a real socket, with its watchdog running."""
    async with servers.running(database_url) as running:
        yield running


@pytest.fixture
async def api(server):
    """A client with an admin token."""
    return await server.client("admin")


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


@pytest.fixture
async def team(api, sql):
    """The RUNNING Run `r1` of the Conversation `c`."""
    return await teams.create(api, sql)


@pytest.fixture
def patient_watchdog(monkeypatch):
    """It keeps its place in a lock's queue for as long as a test takes to line up a rival."""
    monkeypatch.setattr(recovery, "QUEUE_SECONDS", 10)


@pytest.fixture
async def replica(database_url):
    """A second server on the test's database."""
    async with servers.running(database_url) as running:
        yield running
