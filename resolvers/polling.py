"""A task that polls the database for as long as somebody in this process needs it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from ..db.errors import Refusal

T = TypeVar("T")

RETRY_SECONDS = 0.5


class Poller:
    def __init__(self, poll: Callable[[], Awaitable[None]], pause: Callable[[], float]) -> None:
        self._poll = poll
        self._pause = pause
        self._task: asyncio.Task[None] | None = None

    def start(self) -> bool:
        """Returns whether this is the first time."""
        is_first = self._task is None
        self._task = self._task or asyncio.create_task(self._repeat())
        return is_first

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _repeat(self) -> None:
        while True:
            await asyncio.sleep(self._pause())
            try:
                await self._poll()
            except Refusal:
                continue
            except Exception:
                logging.getLogger(__name__).exception("A poll failed, and will be retried")


async def patiently(read: Callable[[], Awaitable[T]]) -> T:
    """A subscription outlasts an outage of the database."""
    while True:
        with suppress(Refusal):
            return await read()
        await asyncio.sleep(RETRY_SECONDS)
