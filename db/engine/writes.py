"""The one way to write: lock a Conversation, check, change and append Events. `transactions` runs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import asyncpg

from .. import json_text
from ..actors import Actor
from ..enums import EventKind
from ..errors import Refusal
from ..json_text import JsonObject
from ..rows import TurnKey
from ..tables import TRIGGERED, conversations, events
from ..times import Time
from . import pending, scopes
from .batches import Channel
from .lines import Busy, Place
from .locks import Lock, Locked
from .lookups import Lookup
from .statements import Call, Query
from .states import ConversationState
from .vectors import change, insert_rows

_UNSCOPED = (None, None)
_OWN_TABLES = (conversations.name, events.name)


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
    as_session_id: str | None,
    as_turn_id: str | None,
) -> Query:
    return insert_rows(events, locals() | {"activity_stored": True})


class Write:
    """One attempt. `apply` and `emit` only note a change, which is sent before anything that could tell."""

    # The Conversation that was locked last, and the time of that. Changes and Events belong to it.
    conversation: ConversationState
    now: Time

    def __init__(self, channel: Channel, place: Place, actor: Actor, as_turn: TurnKey | None) -> None:
        self.actor = actor
        self.as_turn = as_turn
        # `authority` sets these: that it has looked at the Turn, and the member whose doing this write is.
        self.authorised = False
        self.member_id: str | None = None
        self.changed = False
        self.changed_conversations: dict[str, ConversationState] = {}
        self._channel = channel
        self._place = place
        self._held: dict[str, ConversationState] = {}
        self._pending = pending.Pending()
        self._events: list[Call[None]] = []
        # The Conversations whose row is still to be updated, as each must be that had anything changed.
        self._touched: dict[str, ConversationState] = {}

    @property
    def conversation_id(self) -> str:
        return self.conversation.conversation_id

    async def lock[LockedRow: Locked](self, call: Call[LockedRow]) -> LockedRow:
        """Lock a Conversation and read, with a call of a `Lock`. Finding nothing in scope is NOT_FOUND."""
        row = await self.try_lock(call)
        if row is None:
            raise cast(Lock[..., Any], call.statement).refusal(*call.arguments)
        return row

    async def try_lock[LockedRow: Locked](self, call: Call[LockedRow]) -> LockedRow | None:
        call = Call(call.statement, (*call.arguments, *(self.actor.scope or _UNSCOPED)))
        while (row := cast(Any, await self.maybe(call))) is not None:
            if row["locked_conversation_id"] is None or not self._place.try_turn(row["conversation_id"]):
                raise Busy(row["conversation_id"])
            if not row["is_stale"]:
                self.hold(row)
                break
        return row

    def hold(self, row: Locked) -> ConversationState:
        """Turn to the Conversation that this row has locked."""
        key, self.now = row["locked_conversation_id"], row["now"]
        if key not in self._held:
            self._held[key] = ConversationState.of(row)
            self._place.try_turn(key)
        self.conversation = self._held[key]
        return self.conversation

    def emit(
        self,
        kind: EventKind,
        run_id: str | None = None,
        session_id: str | None = None,
        details: JsonObject | None = None,
    ) -> None:
        facts = {"runId": run_id, "sessionId": session_id, **(details or {})}
        text = json_text.dumps({name: value for name, value in facts.items() if value is not None})
        state, now, turn = self.conversation, self.now, self.as_turn
        state.count_event(kind, run_id, now)
        event = (
            state.conversation_id,
            state.last_event_sequence,
            kind,
            now,
            self.actor.name,
            run_id,
            session_id,
            text,
        )
        self._events.append(_append_event(*event, turn and turn["session_id"], turn and turn["turn_id"]))
        self.mark_changed()

    def mark_changed(self) -> None:
        """Count as a change, of which the Conversation's subscribers are told."""
        state = self.conversation
        self.changed_conversations[state.conversation_id] = self._touched[state.conversation_id] = state
        self.changed = True

    def _touch(self) -> None:
        """Have the Conversation's row updated, even if its state stays the same."""
        if self._held:
            self._touched[self.conversation.conversation_id] = self.conversation

    def apply(self, *calls: Call[None]) -> None:
        """Calls of one `Change`, which must touch different rows."""
        if calls:
            self._touch()
            self._pending.add(calls)

    async def all[T](self, *calls: Call[T]) -> list[T]:
        """The rows of a call, or of any number of calls of one `Lookup`."""
        if not calls:
            return []
        statement = calls[0].statement
        if statement.compiled.written:
            return await self.flush_with(*calls)
        if self._would_miss_changes(statement.compiled.tables):
            await self.flush()
        if isinstance(statement, Lookup):
            return await self._channel.look_up(statement, [call.arguments for call in calls])
        return await self._channel.run(*calls[0].bound())

    async def maybe[T](self, call: Call[T]) -> T | None:
        rows = await self.all(call)
        return rows[0] if rows else None

    async def one[T](self, call: Call[T]) -> T:
        return (await self.all(call))[0]

    async def find[T](self, call: Call[T]) -> T | None:
        """What a call of a `Lookup` finds within the actor's scope, with no lock."""
        if self.actor.scope is None:
            return await self.maybe(call)
        return await self.maybe(Call(scopes.scoped(call.statement), (*call.arguments, *self.actor.scope)))

    async def flush_with[T](self, call: Call[T]) -> list[T]:
        """Send the noted changes and `call`, in one statement if that is safe."""
        sql = call.statement.compiled
        if sql.written:
            self._touch()
        if self._would_miss_changes(sql.tables):
            await self.flush()
        *earlier, last = self.take_stages() or [{}]
        await self.send(earlier)
        return await self._channel.run(*(pending.bound(last, call) if last else call.bound()))

    async def flush(self) -> None:
        await self.send(self.take_stages())

    def _would_miss_changes(self, tables: frozenset[str]) -> bool:
        if self._touched and not tables.isdisjoint(_OWN_TABLES):
            return True
        return any(
            name in tables or not tables.isdisjoint(TRIGGERED.get(name, ())) for name in self._pending.written
        )

    def take_stages(self) -> list[pending.Stage]:
        if self._events:
            self._pending.add(self._events)
        self._touched |= {key: state for key, state in self._held.items() if state.differs_from_row()}
        if self._touched:
            self._pending.add([state.stored() for state in self._touched.values()])
        stages, self._pending, self._events, self._touched = self._pending.stages, pending.Pending(), [], {}
        return stages

    async def send(self, stages: list[pending.Stage]) -> None:
        for stage in stages:
            await self._channel.run(*pending.bound(stage))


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
