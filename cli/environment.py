"""The database that a command works on: RUNROSTER_DATABASE_URL, or else the private PostgreSQL."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..db.actors import Actor
from ..db.engine.database import Database
from ..db.enums import Role
from ..migrations import runner
from ..postgres import cluster

# Whoever can run a command can reach the database, and so could make an admin token anyway.
ACTOR = Actor("command-line", Role.ADMIN)


def _named_url() -> str:
    return os.environ.get("RUNROSTER_DATABASE_URL", "").strip()


def _data_dir() -> Path:
    return Path(os.environ.get("RUNROSTER_DATA_DIR") or cluster.default_data_dir())


@contextmanager
def unmigrated_url() -> Iterator[str]:
    if url := _named_url():
        yield url
        return
    with cluster.running(_data_dir()) as url:
        yield url


@contextmanager
def existing_url() -> Iterator[str | None]:
    """Like `unmigrated_url`, but None where that would have to create the private PostgreSQL."""
    if not _named_url() and cluster.is_absent(_data_dir()):
        yield None
        return
    with unmigrated_url() as url:
        yield url


@contextmanager
def database_url() -> Iterator[str]:
    with unmigrated_url() as url:
        asyncio.run(runner.migrate(url))
        yield url


def with_database[T](work: Callable[[Database], Awaitable[T]], kind: type[Database] = Database) -> T:
    async def on(url: str) -> T:
        async with kind.open(url) as database:
            return await work(database)

    with database_url() as url:
        return asyncio.run(on(url))
