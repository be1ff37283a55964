"""A task that polls the database for as long as somebody in this process needs it, and a subscriber's own reads."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ..db.engine.lookups import Lookup
from ..db.errors import Refusal
from .bells import Bell
from .budgets.accounts import Account
from .loaders import Keys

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


class Reader(NamedTuple):
    """A subscriber's reads. Its account has memory for one at a time, and none while it rests."""

    account: Account
    load: Callable[[Lookup[..., Any], Keys], Awaitable[list[Any]]]

    async def read(self, lookup: Lookup[..., Any], keys: Keys) -> list[Any]:
        """A subscription outlasts an outage of the database."""
        while True:
            self.account.begin_again()
            await self.account.take_turn()
            with suppress(Refusal):
                return await self.load(lookup, keys)
            self.account.begin_again()
            await asyncio.sleep(RETRY_SECONDS)

    async def rest(self, bell: Bell, rings: int) -> None:
        self.account.begin_again()
        await bell.wait(rings)
