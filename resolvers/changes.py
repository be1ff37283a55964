"""`conversationChanges`: one poll of the recently active Conversations serves all of a process's subscribers.

It listens to no doorbell, because a subscriber has no position from which it could make up for a lost ring.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from itertools import islice
from typing import TypedDict

from ..db.actors import Scope
from ..db.engine.database import Database
from ..db.ownership import changes, conversations
from ..db.rows import ConversationRow
from ..db.times import SECOND, Time
from . import global_ids
from .feed import history_changed
from .loaders import Load
from .polling import Poller, patiently

POLL_SECONDS = 0.3
PAGE_SIZE = 50
# lastActivityAt may trail by a second. The rest is for writers whose transactions this database role cannot see.
LOOK_BACK = 2 * SECOND
MOST_WITNESSES = 20

_EVERYTHING = Scope(None, None)


class Change(TypedDict):
    conversation: ConversationRow | None
    deleted_id: str | None


class _Subscriber:
    def __init__(self, tenant: str | None) -> None:
        self.tenant = tenant
        self.bell = asyncio.Event()
        # However slow it is, it holds only one id for each Conversation.
        self.changed_ids: dict[str, None] = {}
        self.lost_track = False


class Changes:
    def __init__(self, database: Database, load: Load) -> None:
        self._database = database
        self._load = load
        self._subscribers: dict[Scope, set[_Subscriber]] = {}
        self._polling = asyncio.Lock()
        self._polls_done = 0
        # As of the last poll: its horizon, and the last Event's number of each Conversation that it found.
        self._horizon: Time | None = None
        self._seen: dict[str, int | None] = {}
        # Some of the newest Events that it knows of. If the database goes back in time, these are the first to go.
        self._witnesses: dict[tuple[str, int], Time] = {}
        self._poller = Poller(self._poll_if_needed, lambda: POLL_SECONDS)
        self.close = self._poller.close

    async def follow(
        self, scope: Scope | None, tenant: str | None, on_start: Callable[[], None]
    ) -> AsyncGenerator[Change]:
        self._poller.start()
        # A poll that begins after this moment takes all earlier changes out of the new subscriber's way.
        # Those who subscribe together share one.
        needed = self._polls_done + 1 + self._polling.locked()
        async with self._polling:
            if self._polls_done < needed:
                await self._poll()
            subscriber, key = _Subscriber(tenant), scope or Scope(tenant, None)
            others = self._subscribers.setdefault(key, set())
            others.add(subscriber)
        try:
            on_start()
            while not subscriber.lost_track:
                subscriber.bell.clear()
                for change in await self._next_page(subscriber):
                    yield change
                if not subscriber.changed_ids:
                    await subscriber.bell.wait()
            raise history_changed()
        finally:
            others.remove(subscriber)
            if not others:
                del self._subscribers[key]

    async def _next_page(self, subscriber: _Subscriber) -> list[Change]:
        ids = list(islice(subscriber.changed_ids, PAGE_SIZE))
        for conversation_id in ids:
            del subscriber.changed_ids[conversation_id]
        rows = await patiently(lambda: self._load(conversations.BY_ID, ids)) if ids else []
        return [
            {
                "conversation": row,
                "deleted_id": None if row else global_ids.encode("Conversation", conversation_id),
            }
            for conversation_id, row in zip(ids, rows, strict=True)
        ]

    async def _poll_if_needed(self) -> None:
        async with self._polling:
            if self._subscribers:
                await self._poll()

    async def _poll(self) -> None:
        # The horizon is read first: a write that it does not cover has committed, and the next statement sees it.
        ((horizon, busiest_id),) = await self._database.fetch(changes.horizon())
        previous = self._horizon if self._subscribers else None
        if previous is not None and (
            horizon - previous > changes.TOMBSTONE_SECONDS * SECOND or await self._went_back()
        ):
            for subscriber in (each for others in self._subscribers.values() for each in others):
                subscriber.lost_track = True
                subscriber.bell.set()
            previous = None
        found = await self._database.fetch(
            changes.since((horizon if previous is None else previous) - LOOK_BACK)
        )
        changed = [row for row in found if previous is not None and self._seen.get(row[0], -1) != row[2]]
        if changed or previous is None:
            await self._choose_witnesses(
                filter(None, [busiest_id, *(row[0] for row in changed[-MOST_WITNESSES:])])
            )
        for conversation_id, tenant, _ in changed:
            self._announce(conversation_id, tenant)
        self._horizon = max(horizon, previous or horizon)
        self._seen = {row[0]: row[2] for row in found}
        self._polls_done += 1

    def _announce(self, conversation_id: str, tenant: str | None) -> None:
        for scope in {_EVERYTHING, Scope(tenant, None), Scope(None, conversation_id)}:
            for subscriber in self._subscribers.get(scope, ()):
                if subscriber.tenant in (None, tenant):
                    subscriber.changed_ids[conversation_id] = None
                    subscriber.bell.set()

    async def _choose_witnesses(self, conversation_ids: Iterable[str]) -> None:
        rows = filter(None, await self._load(changes.LATEST, list(conversation_ids)))
        latest = {(row["conversation_id"], row["last_event_sequence"]): row["last_event_at"] for row in rows}
        self._witnesses = {key: time for key, time in latest.items() if time is not None}

    async def _went_back(self) -> bool:
        fates = await self._load(changes.fate, list(self._witnesses))
        pairs = zip(fates, self._witnesses.values(), strict=True)
        return any(fate["created_at"] != time and not fate["was_deleted"] for fate, time in pairs)
