"""Every test gets a database of its own, cloned from a migrated template in a PostgreSQL of the tests' own."""

import asyncio
import itertools
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from runroster.db import connections
from runroster.db.private import cluster
from runroster.migrations.runner import migrate
from support import databases, poolers, servers
from support.commands import Commands

settings.register_profile(
    "runroster", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("runroster")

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
