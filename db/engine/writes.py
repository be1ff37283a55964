"""The one way to write: a transaction that locks its Conversation, checks, changes and appends Events."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import asyncpg
from sqlalchemy import update

from .. import json_text
from ..enums import EventKind, Role
from ..errors import Refusal, retired, unavailable
from ..json_text import JsonObject
from ..rows import TurnKey
from ..tables import conversations, events
from ..times import Time
from . import pending
from .database import Database
from .locks import Lock, Locked
from .statements import Call, Query, T
from .vectors import change, insert_rows

LockedRow = TypeVar("LockedRow", bound=Locked)

ATTEMPTS = 3
# Ids are global, but a write locks only its own Conversation. When another Conversation takes an id in
# between, running the write again finds that out and says so.
_RACED_IDS = {"session_id_is_global", "run_id_is_global"}
_RETIRED_IDS = {"session_id_is_not_retired": "Session", "run_id_is_not_retired": "Run"}


class Actor(NamedTuple):
    name: str
    role: Role


SYSTEM = Actor("system", Role.ADMIN)


@dataclass(slots=True)
class Counters:
    """The numbers on a locked Conversation's row. A write changes them here, and they are stored with it."""

    conversation_id: str
    last_event_sequence: int
    last_run_number: int
    run_count: int


@change
def _store_counters(conversation_id: str, sequence: int, last_run_number: int, run_count: int) -> Query:
    return (
        update(conversations)
        .where(conversations.c.conversation_id == conversation_id)
        .values(last_event_sequence=sequence, last_run_number=last_run_number, run_count=run_count)
    )


@change
def _append_event(
    conversation_id: str,
    sequence: int,
    kind: EventKind,
    created_at: Time,
    actor: str,
    run_id: str | None,
    session_id: str | None,
    details: str,
) -> Query:
    return insert_rows(events, locals())


class Write:
    """One transaction. `apply` and `emit` only note a change, which is sent before anything that could tell."""

    conversation: Counters
    now: Time

    def __init__(self, connection: asyncpg.Connection, actor: Actor, as_turn: TurnKey | None) -> None:
        self.actor = actor
        self.as_turn = as_turn
        self.changed = False
        # The Conversations that got Events.
        self.logged: dict[str, Counters] = {}
        self._connection = connection
        self._held: dict[str, Counters] = {}
        self._current: Counters | None = None
        self._pending = pending.Pending()
        self._events: list[Call[None]] = []
        # The Conversations whose row is still to be updated, as each must be that had anything changed.
        self._touched: dict[str, Counters] = {}

    @property
    def conversation_id(self) -> str:
        return self.conversation.conversation_id

    async def lock(self, call: Call[LockedRow]) -> LockedRow:
        """Lock a Conversation and read, with a call of a `Lock`. Finding nothing is NOT_FOUND."""
        row = await self.try_lock(call)
        if row is None:
            raise cast(Lock[..., Any], call.statement).refusal(*call.arguments)
        return row

    async def try_lock(self, call: Call[LockedRow]) -> LockedRow | None:
        row: Any = await self.maybe(call)
        if row is not None and row["is_stale"]:
            row = await self.maybe(call)
        if row is not None:
            self.hold(row)
        return row

    def hold(self, row: Locked) -> None:
        """Make the Conversation that this row locked the one that changes and Events belong to."""
        key, self.now = row["locked_conversation_id"], row["now"]
        counters = Counters(
            key, row["locked_last_event_sequence"], row["locked_last_run_number"], row["locked_run_count"]
        )
        self.conversation = self._current = self._held.setdefault(key, counters)

    def emit(
        self,
        kind: EventKind,
        run_id: str | None = None,
        session_id: str | None = None,
        details: JsonObject | None = None,
    ) -> None:
        facts = {"runId": run_id, "sessionId": session_id} | (details or {})
        text = json_text.dumps({name: value for name, value in facts.items() if value is not None})
        counters = self.conversation
        counters.last_event_sequence += 1
        key, sequence = counters.conversation_id, counters.last_event_sequence
        self._events.append(
            _append_event(key, sequence, kind, self.now, self.actor.name, run_id, session_id, text)
        )
        self.mark_changed()

    def mark_changed(self) -> None:
        """Count as a change, of which the Conversation's subscribers are told."""
        self.logged[self.conversation_id] = self.conversation
        self._touch()
        self.changed = True

    def apply(self, *calls: Call[None]) -> None:
        """Calls of one `Change`, which must touch different rows."""
        if calls:
            self._touch()
            self._pending.add(calls)

    async def all(self, call: Call[T], *more: Call[T]) -> list[T]:
        """The rows of a call, or of several calls of one `Lookup`."""
        sql = call.statement.compiled
        if sql.written:
            return await self.flush_with(call)
        if self._would_miss_changes(sql.tables):
            await self.flush()
        arguments = call.statement.encode([each.arguments for each in (call, *more)])
        return await self._connection.fetch(sql.text, *arguments)

    async def flush_with(self, call: Call[T]) -> list[T]:
        """Send the noted changes and `call`, in one statement if that is safe."""
        sql = call.statement.compiled
        if sql.written:
            self._touch()
        if self._would_miss_changes(sql.tables):
            await self.flush()
        *earlier, last = self._take_stages() or [{}]
        await self._send(earlier)
        return await self._connection.fetch(*(pending.bound(last, call) if last else call.bound()))

    async def maybe(self, call: Call[T]) -> T | None:
        rows = await self.all(call)
        return rows[0] if rows else None

    async def one(self, call: Call[T]) -> T:
        return (await self.all(call))[0]

    async def flush(self) -> None:
        await self._send(self._take_stages())

    def _touch(self) -> None:
        if self._current is not None:
            self._touched[self._current.conversation_id] = self._current

    def _would_miss_changes(self, tables: frozenset[str]) -> bool:
        if self._touched and not tables.isdisjoint((conversations.name, events.name)):
            return True
        return not self._pending.written.isdisjoint(tables)

    def _take_stages(self) -> list[pending.Stage]:
        if self._events:
            self._pending.add(self._events)
        if touched := self._touched.values():
            self._pending.add(
                [
                    _store_counters(
                        each.conversation_id, each.last_event_sequence, each.last_run_number, each.run_count
                    )
                    for each in touched
                ]
            )
        stages, self._pending, self._events, self._touched = self._pending.stages, pending.Pending(), [], {}
        return stages

    async def _send(self, stages: list[pending.Stage]) -> None:
        for stage in stages:
            await self._connection.fetch(*pending.bound(stage))


async def run(
    database: Database, actor: Actor, rule: Callable[[Write], Awaitable[T]], as_turn: TurnKey | None = None
) -> tuple[T, bool]:
    """Run `rule` as one transaction. Returns its result, and whether it changed anything."""

    async def work(connection: asyncpg.Connection) -> tuple[T, Write]:
        write = Write(connection, actor, as_turn)
        result = await rule(write)
        await write.flush()
        return result, write

    for _ in range(ATTEMPTS):
        try:
            result, write = await database.transaction(work)
        except asyncpg.IntegrityConstraintViolationError as error:
            facts = error.as_dict()
            if facts.get("constraint_name") in _RACED_IDS:
                continue
            if noun := _RETIRED_IDS.get(facts.get("constraint_name", "")):
                raise retired(noun, facts["detail"]) from None
            raise
        for conversation_id, counters in write.logged.items():
            database.doorbell.ring(conversation_id, counters.last_event_sequence)
        return result, write.changed
    raise unavailable("Other writes kept taking the same ids.")


@contextmanager
def refusing(**by_constraint: Callable[[], Refusal]) -> Iterator[None]:
    """Turn the violation of a named constraint into its refusal."""
    try:
        yield
    except asyncpg.IntegrityConstraintViolationError as error:
        refusal = by_constraint.get(error.as_dict().get("constraint_name", ""))
        if refusal is None:
            raise
        raise refusal() from None
