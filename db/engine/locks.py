"""How a write begins: one statement locks a Conversation's row and reads what the write must check.

If that statement had to wait for the lock, or another write committed just before it, what it read is older
than the lock. It can tell, because every write that changes anything under the lock also updates the
Conversation's row (`Write` sees to that), and it is then run again. So it may read any state of that
Conversation. What it reads of other Conversations, such as whether an id is free, is only a first check: a
constraint has the last word.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from sqlalchemy import FromClause, func, literal_column, select, true

from .. import visibility
from ..errors import Refusal, not_found
from ..rows import Row, RunRow
from ..tables import Expression, SelectQuery, conversations, runs
from ..times import Time
from .lookups import Lookup
from .statements import P, R, T, TextValue


class Locked(Row):
    """What a row has from the Conversation that it locked."""

    locked_conversation_id: str
    locked_last_event_sequence: int
    locked_last_run_number: int
    locked_run_count: int
    now: Time


class LockedRun(Locked, RunRow):
    pass


class LockedConversation(Locked):
    live_run_id: str | None


def lock_of(conversation_id: Expression, *, skip_locked: bool) -> FromClause:
    """A lateral probe that locks a Conversation, with the columns of `Locked` but for `now`.

    As a plain join, the planner might start from the Conversations and read them all.
    """
    row = conversations.alias("row")
    counters = row.c["conversation_id", "last_event_sequence", "last_run_number", "run_count"]
    return (
        select(*(column.label(f"locked_{column.name}") for column in counters))
        .add_columns(literal_column("row.ctid").label("locked_version"))
        .where(row.c.conversation_id == conversation_id)
        .with_for_update(key_share=True, skip_locked=skip_locked)
        .correlate_except(row)
        .lateral("locked")
    )


NOW = func.clock_timestamp().label("now")


class Lock(Lookup[P, R]):
    """For `Write.lock`. The body's query names the Conversation in its column `conversation_id`."""

    def __init__(
        self, build: Callable[P, SelectQuery], row: type[R], missing: Callable[..., Refusal]
    ) -> None:
        super().__init__(build, row)
        self.refusal = missing

    def query(self) -> SelectQuery:
        found = super().query()
        locked = lock_of(found.selected_columns.conversation_id, skip_locked=False)
        seen = conversations.alias("seen")
        version = select(literal_column("seen.ctid")).where(seen.c.conversation_id == locked.c[0])
        is_stale = version.scalar_subquery() != locked.c.locked_version
        return found.join(locked, true()).add_columns(*list(locked.c)[:-1], is_stale.label("is_stale"), NOW)


def _locking(
    row: type[T], query: SelectQuery, key: Expression, missing: Callable[..., Refusal]
) -> Callable[[Callable[P, list[Expression]]], Lock[P, T]]:
    def declare(more_columns: Callable[P, list[Expression]]) -> Lock[P, T]:
        @wraps(more_columns)
        def build(*arguments: Any) -> SelectQuery:
            columns = more_columns(*arguments)  # pyright: ignore[reportCallIssue]
            return query.add_columns(*columns).where(key == arguments[0])

        return Lock(build, row, missing)  # pyright: ignore[reportReturnType]

    return declare


def live_run_id(conversation_id: TextValue) -> Expression:
    live = runs.alias("live")
    found = select(live.c.run_id).where(
        live.c.conversation_id == conversation_id, live.c.completed_at.is_(None)
    )
    return found.correlate_except(live).scalar_subquery().label("live_run_id")


def on_conversation(row: type[T]) -> Callable[[Callable[P, list[Expression]]], Lock[P, T]]:
    """For a function that takes a Conversation's id first, and returns the further columns to read."""
    key = conversations.c.conversation_id
    query = select(key).where(visibility.CONVERSATION)
    return _locking(row, query, key, lambda given, *_: not_found("Conversation", given, "conversationId"))


def on_run(row: type[T]) -> Callable[[Callable[P, list[Expression]]], Lock[P, T]]:
    """For a function that takes a Run's id first, and returns the columns to read beside `RunRow`'s."""
    query = select(*(runs.c[name] for name in RunRow.__annotations__)).where(visibility.RUN)
    return _locking(row, query, runs.c.run_id, lambda given, *_: not_found("Run", given, "runId"))


@on_conversation(LockedConversation)
def conversation(conversation_id: str) -> list[Expression]:
    return [live_run_id(conversation_id)]


@on_run(LockedRun)
def run(run_id: str) -> list[Expression]:
    return []
