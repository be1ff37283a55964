"""The feed of Events. Each subscriber reads the stored Events from its own position, so none is missed or repeated."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from ..db.engine import listings
from ..db.engine.database import Database
from ..db.engine.lookups import Lookup
from ..db.errors import Code, Refusal, invalid
from ..db.ownership import changes, events
from ..db.ownership.changes import Latest
from ..db.rows import EventRow
from ..db.times import Time
from .loaders import Load
from .polling import Poller, patiently

# All that a slow subscriber holds in memory.
PAGE_SIZE = 100
CONVERSATIONS_PER_POLL = 1000
POLL_SECONDS = 0.2
POLL_SECONDS_BEHIND_DOORBELL = 1

# It starts with the subscriber's last Event, to show that this is still the stored one.
_PAGE = listings.page(
    events.OF_CONVERSATION,
    listings.PageForm(backward=False, after=True, before=False, filters=(), inclusive=True),
)


def history_changed() -> Refusal:
    return Refusal(
        Code.HISTORY_CHANGED,
        "The database has gone back in time, as after a failover or a restore, so changes that you were sent may be "
        "lost. Read again, and subscribe anew.",
    )


class _Subscriber:
    __slots__ = ("bell", "last_event_at", "sequence")

    def __init__(self, sequence: int, last_event_at: Time | None) -> None:
        self.bell = asyncio.Event()
        self.sequence = sequence
        self.last_event_at = last_event_at


class Feed:
    def __init__(self, database: Database, load: Load) -> None:
        self._database = database
        self._load = load
        self._subscribers: dict[str, set[_Subscriber]] = {}
        self._poller = Poller(
            self._poll, lambda: POLL_SECONDS_BEHIND_DOORBELL if database.doorbell.listening else POLL_SECONDS
        )
        self.close = self._poller.close

    async def follow(
        self, conversation_id: str, latest: Latest, after: int | None
    ) -> AsyncGenerator[EventRow]:
        """The Events after a sequence number, or after the latest, until the Conversation is deleted."""
        last = latest["last_event_sequence"]
        if after is not None and not 0 <= after <= last:
            raise invalid("afterSequence", f"must be from 0 to the Conversation's lastEventSequence, {last}")
        subscriber = (
            _Subscriber(last, latest["last_event_at"]) if after in (None, last) else _Subscriber(after, None)
        )
        # A process with no subscriber needs no listening connection.
        if self._poller.start():
            self._database.listen(self._ring)
        others = self._subscribers.setdefault(conversation_id, set())
        others.add(subscriber)
        try:
            while (page := await self._next_page(conversation_id, subscriber)) is not None:
                for event in page:
                    yield event
                    subscriber.sequence, subscriber.last_event_at = event["sequence"], event["created_at"]
                if len(page) < PAGE_SIZE:
                    await subscriber.bell.wait()
        finally:
            others.remove(subscriber)
            if not others:
                del self._subscribers[conversation_id]

    async def _next_page(self, conversation_id: str, subscriber: _Subscriber) -> list[EventRow] | None:
        """None once the Conversation is deleted."""
        # Cleared before the read, so that a commit during it rings again.
        subscriber.bell.clear()
        page: list[EventRow] = await self._read(_PAGE, (conversation_id, PAGE_SIZE + 1, subscriber.sequence))
        if not page and await self._read(changes.LATEST, conversation_id) is None:
            if (await self._read(changes.fate, (conversation_id, 0)))["was_deleted"]:
                return None
            raise history_changed()
        stored_at = page[0]["created_at"] if page and page[0]["sequence"] == subscriber.sequence else None
        if subscriber.last_event_at not in (None, stored_at):
            raise history_changed()
        subscriber.last_event_at = stored_at
        return page[:PAGE_SIZE] if stored_at is None else page[1:]

    async def _read(self, lookup: Lookup[..., Any], key: object) -> Any:
        return (await patiently(lambda: self._load(lookup, [key])))[0]

    def _ring(self, conversation_id: str, may_wake: bool) -> None:
        for subscriber in self._subscribers.get(conversation_id, ()):
            subscriber.bell.set()

    async def _poll(self) -> None:
        followed = list(self._subscribers)
        for start in range(0, len(followed), CONVERSATIONS_PER_POLL):
            await self._check(followed[start : start + CONVERSATIONS_PER_POLL])

    async def _check(self, conversation_ids: list[str]) -> None:
        """Rings for any difference, and not only for a higher number, since numbers can go back."""
        for conversation_id, row in zip(
            conversation_ids, await self._load(changes.LATEST, conversation_ids), strict=True
        ):
            latest = row and (row["last_event_sequence"], row["last_event_at"])
            for subscriber in self._subscribers.get(conversation_id, ()):
                if latest != (subscriber.sequence, subscriber.last_event_at):
                    subscriber.bell.set()
