"""The live feed. Each subscriber reads the stored Events from its own position, so none is missed or repeated."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..db.engine import listings
from ..db.engine.database import Database
from ..db.engine.lookups import Lookup
from ..db.errors import Refusal, invalid, not_found
from ..db.ownership import conversations, events
from ..db.rows import EventRow

# All that a slow subscriber holds in memory.
PAGE_SIZE = 100
CONVERSATIONS_PER_POLL = 1000
POLL_SECONDS = 0.2
POLL_SECONDS_BEHIND_DOORBELL = 1
RETRY_SECONDS = 0.5

_PAGE = listings.page(
    events.OF_CONVERSATION, listings.PageForm(backward=False, after=True, before=False, filters=())
)


@dataclass
class _Followers:
    """This process's subscribers to one Conversation."""

    announced: int = 0
    bells: set[asyncio.Event] = field(default_factory=set)

    def ring(self) -> None:
        for bell in self.bells:
            bell.set()


class Feed:
    def __init__(
        self, database: Database, load: Callable[[Lookup[..., Any], Sequence[Any]], Awaitable[list[Any]]]
    ) -> None:
        self._database = database
        self._load = load
        self._followers: dict[str, _Followers] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def follow(self, conversation_id: str, after: int | None) -> AsyncGenerator[EventRow]:
        """The Events after a sequence number, or from now, until the Conversation is deleted."""
        (conversation,) = await self._load(conversations.LAST_SEQUENCE, [conversation_id])
        if conversation is None:
            raise not_found("Conversation", conversation_id, "conversationId")
        last = conversation["last_event_sequence"]
        if after is not None and not 0 <= after <= last:
            raise invalid("afterSequence", f"must be from 0 to the Conversation's lastEventSequence, {last}")
        position = last if after is None else after
        self._start()
        bell = asyncio.Event()
        followers = self._followers.setdefault(conversation_id, _Followers(last))
        followers.bells.add(bell)
        try:
            while True:
                # Cleared before the read, so that a commit during it rings again.
                bell.clear()
                page = await self._patiently(_PAGE, (conversation_id, PAGE_SIZE, position))
                if not page and await self._patiently(conversations.LAST_SEQUENCE, conversation_id) is None:
                    return
                for event in page:
                    yield event
                    position = event["sequence"]
                if len(page) < PAGE_SIZE:
                    await bell.wait()
        finally:
            followers.bells.remove(bell)
            if not followers.bells:
                del self._followers[conversation_id]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _patiently(self, lookup: Lookup[..., Any], key: Any) -> Any:
        """A subscription outlasts an outage of the database."""
        while True:
            with suppress(Refusal):
                return (await self._load(lookup, [key]))[0]
            await asyncio.sleep(RETRY_SECONDS)

    def _start(self) -> None:
        """With the first subscriber: a process that has none needs no listening connection."""
        if self._tasks:
            return
        database = self._database
        database.doorbell.on_ring = self._announce
        self._tasks.append(asyncio.create_task(self._poll()))
        # A pooler in transaction mode cannot deliver notifications.
        if not database.behind_pooler:
            self._tasks.append(asyncio.create_task(database.doorbell.listen(database.url)))

    def _announce(self, conversation_id: str, sequence: int) -> None:
        followers = self._followers.get(conversation_id)
        if followers is not None and sequence > followers.announced:
            followers.announced = sequence
            followers.ring()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(
                POLL_SECONDS_BEHIND_DOORBELL if self._database.doorbell.listening else POLL_SECONDS
            )
            followed = list(self._followers.items())
            try:
                for start in range(0, len(followed), CONVERSATIONS_PER_POLL):
                    await self._check(dict(followed[start : start + CONVERSATIONS_PER_POLL]))
            except Refusal:
                continue
            except Exception:
                logging.getLogger(__name__).exception("The feed's poll failed, and will be retried")

    async def _check(self, by_conversation: dict[str, _Followers]) -> None:
        rows = await self._load(conversations.LAST_SEQUENCE, list(by_conversation))
        for (conversation_id, followers), row in zip(by_conversation.items(), rows, strict=True):
            if row is None:
                followers.ring()
            else:
                self._announce(conversation_id, row["last_event_sequence"])
