"""The database that a command works on: RUNROSTER_DATABASE_URL, or else the private PostgreSQL."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..migrations import runner
from ..postgres import cluster


@contextmanager
def unmigrated_url() -> Iterator[str]:
    if url := os.environ.get("RUNROSTER_DATABASE_URL", "").strip():
        yield url
        return
    with cluster.running(Path(os.environ.get("RUNROSTER_DATA_DIR") or cluster.default_data_dir())) as url:
        yield url


@contextmanager
def database_url() -> Iterator[str]:
    with unmigrated_url() as url:
        asyncio.run(runner.migrate(url))
        yield url
