"""Jobs that a server repeats for as long as it runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ..db.errors import Refusal
from . import logs, metrics

PAUSE_SECONDS = 0.5
SELDOM_SECONDS = 5

Job = Callable[[], Awaitable[bool]]
"""One bounded round of work. It returns whether there is more to do at once."""


@asynccontextmanager
async def running(**jobs: Job) -> AsyncIterator[None]:
    """Each job has its own task, so that a long purge never delays a lapsed lease."""
    tasks = [asyncio.create_task(_repeat(name, job)) for name, job in jobs.items()]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def seldom(job: Job) -> Job:
    async def after_a_pause() -> bool:
        await asyncio.sleep(SELDOM_SECONDS)
        while await job():
            pass
        return False

    return after_a_pause


async def _repeat(name: str, job: Job) -> None:
    failing = False
    while True:
        more = False
        try:
            more = await job()
        except Exception as error:
            metrics.watchdog_failures.inc()
            # An outage is logged when it starts and when it ends.
            if not failing:
                level = logging.WARNING if isinstance(error, Refusal) else logging.ERROR
                logs.write(level, "A watchdog job failed, and will be retried", error, job=name)
            failing = True
        else:
            if failing:
                logs.write(logging.INFO, "A watchdog job works again", job=name)
            failing = False
        await asyncio.sleep(0 if more else PAUSE_SECONDS)
