"""The one way to write: a transaction that locks its Conversation, checks, changes and appends Events."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import asyncpg
from sqlalchemy import Integer, Text, func, insert, select, true, update

from .. import json_text
from ..errors import Refusal, retired, unavailable
from ..tables import conversations, events
from .database import Database
from .lookups import Selection
from .statements import CONVERSATION_ID, NOW, Expression, Row, Statement, arrays, param, unnested

T = TypeVar("T")

ATTEMPTS = 3
# Ids are global, but a write locks only its own Conversation. When another Conversation takes an id in
# between, running the write again finds that out and says so.
_RACED_IDS = {"session_id_is_global", "run_id_is_global"}
_RETIRED_IDS = {"session_id_is_not_retired": "Session", "run_id_is_not_retired": "Run"}


class Actor(NamedTuple):
    name: str
    role: str


SYSTEM = Actor("system", "admin")

_new_events = unnested("event", sequence=Integer, kind=Text, run_id=Text, session_id=Text, details=Text)
_LOG = (
    insert(events)
    .from_select(
        ["conversation_id", "created_at", "actor", *_new_events.c.keys()[:-1]],
        select(CONVERSATION_ID, NOW, param("actor"), *list(_new_events.c)[:-1]),
    )
    .cte("logged"),
    update(conversations)
    .where(conversations.c.conversation_id == CONVERSATION_ID)
    .values(
        last_event_sequence=param("last_event_sequence", Integer),
        last_run_number=param("last_run_number", Integer),
        run_count=param("run_count", Integer),
    )
    .cte("counted"),
)
_NOTHING = Statement(select(true()))


@cache
def _with_log(statement: Statement) -> Statement:
    return Statement(statement.query.add_cte(*_LOG))


def locking(query: Selection, conversation_id: Expression) -> Statement:
    """`query`, which also locks the Conversation that `conversation_id` names. For `Write.lock`.

    `query` may read only state whose every change appends an Event: that is how a stale reading is noticed.
    """
    row, seen = conversations.alias("row"), conversations.alias("seen")
    locked = (
        select(row.c.conversation_id, row.c.last_event_sequence, row.c.last_run_number, row.c.run_count)
        .where(row.c.conversation_id == conversation_id)
        .with_for_update(key_share=True)
        .correlate_except(row)
        .lateral("locked")
    )
    seen_sequence = select(seen.c.last_event_sequence).where(
        seen.c.conversation_id == locked.c.conversation_id
    )
    return Statement(
        query.join(locked, true()).add_columns(
            *(column.label(f"locked_{column.name}") for column in locked.c),
            seen_sequence.scalar_subquery().label("seen_sequence"),
            func.clock_timestamp().label("now"),
        )
    )


class Write:
    """One transaction. Every statement gets the parameters `now` and `conversation_id` from it."""

    def __init__(self, connection: asyncpg.Connection, actor: Actor) -> None:
        self.actor = actor
        self.changed = False
        self.conversation_id = ""
        self.now = 0
        self.last_run_number = self.run_count = self._sequence = 0
        # The last Event sequence of each Conversation that got Events.
        self.logged: dict[str, int] = {}
        self._connection = connection
        self._events: list[dict[str, Any]] = []

    async def lock(self, statement: Statement, /, **values: Any) -> Row | None:
        """Lock a Conversation and read in one round trip, with a statement made by `locking`."""
        await self.flush()
        row = await self.one(statement, **values)
        if row is not None and row["seen_sequence"] != row["locked_last_event_sequence"]:
            # Another write committed after the statement's snapshot was taken. None can now.
            row = await self.one(statement, **values)
        if row is not None:
            self.now = row["now"]
            self.conversation_id = row["locked_conversation_id"]
            self.last_run_number = row["locked_last_run_number"]
            self.run_count = row["locked_run_count"]
            self._sequence = row["locked_last_event_sequence"]
        return row

    def emit(
        self, kind: str, run_id: str | None = None, session_id: str | None = None, **details: Any
    ) -> None:
        """Append an Event. It travels with the next statement, which must not update the Conversation's row."""
        ids = {"runId": run_id, "sessionId": session_id}
        text = json_text.dumps({name: value for name, value in (ids | details).items() if value is not None})
        self._sequence += 1
        self._events.append(
            {
                "sequence": self._sequence,
                "kind": kind,
                "run_id": run_id,
                "session_id": session_id,
                "details": text,
            }
        )
        self.logged[self.conversation_id] = self._sequence
        self.changed = True

    async def all(self, statement: Statement, /, **values: Any) -> list[Row]:
        values = {"now": self.now, "conversation_id": self.conversation_id} | values
        if self._events:
            statement = _with_log(statement)
            values |= arrays("event", _new_events, self._events)
            values["actor"] = self.actor.name
            values["last_event_sequence"] = self._sequence
            values["last_run_number"] = self.last_run_number
            values["run_count"] = self.run_count
            self._events = []
        return await self._connection.fetch(*statement.bind(values))

    async def one(self, statement: Statement, /, **values: Any) -> Row:
        """The first row, or None."""
        rows = await self.all(statement, **values)
        return rows[0] if rows else None

    async def flush(self) -> None:
        if self._events:
            await self.all(_NOTHING)


async def run(
    database: Database, actor: Actor, change: Callable[..., Awaitable[T]], /, **input: Any
) -> tuple[T, bool]:
    """Run `change(write, **input)` as one transaction. Returns its result, and whether it changed anything."""

    async def work(connection: asyncpg.Connection) -> tuple[T, Write]:
        write = Write(connection, actor)
        result = await change(write, **input)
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
        for conversation_id, sequence in write.logged.items():
            database.doorbell.ring(conversation_id, sequence)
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
