"""`conversationChanges`: one poll of the recently active Conversations serves all of a process's subscribers.

It listens to no doorbell, because a subscriber has no position from which it could make up for a lost ring.
"""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncGenerator, Callable, Iterable
from itertools import product
from operator import itemgetter
from typing import TypedDict

from ..db.actors import Scope
from ..db.engine.database import Database
from ..db.ownership import changes, conversations
from ..db.rows import ConversationRow
from ..db.times import SECOND, Time
from ..executor import Several
from . import global_ids
from .bells import Bell, Waker
from .feed import history_changed
from .loaders import Load
from .polling import Poller, Reader

POLL_SECONDS = 0.3
PAGE_SIZE = 50
# lastActivityAt may trail by a second. The rest is for writers whose transactions this database role cannot see.
LOOK_BACK = 2 * SECOND
MOST_WITNESSES = 20

_EVERYTHING = Scope(None, None)


class Change(TypedDict):
    conversation: ConversationRow | None
    deleted_id: str | None


class _Audience:
    """The subscribers with one scope and tenant. However many and slow they are, it holds an id only once."""

    def __init__(self, waker: Waker) -> None:
        self.bell = Bell(waker)
        self.lost_track = False
        # Changes are numbered. Each subscriber has the number of the last that it has taken.
        self.positions: dict[object, int] = {}
        self.last_number = 0
        # The changes that some subscriber has yet to take, in order: a Conversation's id and its latest number.
        self._changes: list[tuple[str, int]] = []

    def announce(self, conversation_ids: list[str]) -> None:
        slowest, again = min(self.positions.values()), set(conversation_ids)
        self._changes = [change for change in self._changes if change[1] > slowest and change[0] not in again]
        self._changes += [
            (each, number) for number, each in enumerate(conversation_ids, self.last_number + 1)
        ]
        self.last_number += len(conversation_ids)
        self.bell.ring()

    def take(self, subscriber: object) -> list[str]:
        start = bisect_right(self._changes, self.positions[subscriber], key=itemgetter(1))
        page = self._changes[start : start + PAGE_SIZE]
        self.positions[subscriber] = page[-1][1] if page else self.last_number
        return [conversation_id for conversation_id, _ in page]


class Changes:
    def __init__(self, database: Database, load: Load) -> None:
        self._database = database
        self._load = load
        self._waker = Waker()
        self._audiences: dict[tuple[Scope, str | None], _Audience] = {}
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
        self, reader: Reader, scope: Scope | None, tenant: str | None, on_start: Callable[[], None]
    ) -> AsyncGenerator[Several]:
        self._poller.start()
        # A poll that begins after this moment takes all earlier changes out of the new subscriber's way.
        # Those who subscribe together share one.
        needed = self._polls_done + 1 + self._polling.locked()
        async with self._polling:
            if self._polls_done < needed:
                await self._poll()
            subscriber, key = object(), (scope or _EVERYTHING, tenant)
            audience = self._audiences.setdefault(key, _Audience(self._waker))
            audience.positions[subscriber] = audience.last_number
        try:
            on_start()
            while not audience.lost_track:
                if audience.positions[subscriber] == audience.last_number:
                    await reader.rest(audience.bell, audience.bell.rings)
                else:
                    yield await _page(reader, audience.take(subscriber))
            raise history_changed()
        finally:
            del audience.positions[subscriber]
            if not audience.positions and not audience.lost_track:
                del self._audiences[key]

    async def _poll_if_needed(self) -> None:
        async with self._polling:
            if self._audiences:
                await self._poll()

    async def _poll(self) -> None:
        # The horizon is read first: a write that it does not cover has committed, and the next statement sees it.
        ((horizon, busiest_id),) = await self._database.fetch(changes.horizon())
        previous = self._horizon if self._audiences else None
        if previous is not None and (
            horizon - previous > changes.TOMBSTONE_SECONDS * SECOND or await self._went_back()
        ):
            while self._audiences:
                _, audience = self._audiences.popitem()
                audience.lost_track = True
                audience.bell.ring()
            previous = None
        found = await self._database.fetch(
            changes.since((horizon if previous is None else previous) - LOOK_BACK)
        )
        changed = [row for row in found if previous is not None and self._seen.get(row[0], -1) != row[2]]
        if changed or previous is None:
            await self._choose_witnesses(
                filter(None, [busiest_id, *(row[0] for row in changed[-MOST_WITNESSES:])])
            )
        self._announce(changed)
        self._horizon = max(horizon, previous or horizon)
        self._seen = {row[0]: row[2] for row in found}
        self._polls_done += 1

    def _announce(self, changed: list[tuple[str, str | None, int | None]]) -> None:
        news: dict[_Audience, list[str]] = {}
        for conversation_id, tenant, _ in changed:
            scopes = {_EVERYTHING, Scope(tenant, None), Scope(None, conversation_id)}
            for audience in filter(None, map(self._audiences.get, product(scopes, {None, tenant}))):
                news.setdefault(audience, []).append(conversation_id)
        for audience, conversation_ids in news.items():
            audience.announce(conversation_ids)

    async def _choose_witnesses(self, conversation_ids: Iterable[str]) -> None:
        rows = filter(None, await self._load(changes.LATEST, list(conversation_ids)))
        latest = {(row["conversation_id"], row["last_event_sequence"]): row["last_event_at"] for row in rows}
        self._witnesses = {key: time for key, time in latest.items() if time is not None}

    async def _went_back(self) -> bool:
        fates = await self._load(changes.fate, list(self._witnesses))
        pairs = zip(fates, self._witnesses.values(), strict=True)
        return any(fate["created_at"] != time and not fate["was_deleted"] for fate, time in pairs)


async def _page(reader: Reader, conversation_ids: list[str]) -> Several:
    rows = await reader.read(conversations.BY_ID, conversation_ids)
    return Several(
        Change(
            conversation=row, deleted_id=None if row else global_ids.encode("Conversation", conversation_id)
        )
        for conversation_id, row in zip(conversation_ids, rows, strict=True)
    )
