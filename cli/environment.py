"""The database that a command works on: RUNROSTER_DATABASE_URL, or else the private PostgreSQL."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..migrations import runner
from ..postgres import cluster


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
