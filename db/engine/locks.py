"""How a write begins: one statement locks a Conversation's row and reads what the write must check.

It never waits: a write that finds the row locked goes to that Conversation's line. If another write committed
between the statement's snapshot and its lock, what it read is stale, and it is run again. It can tell, because every
write that changes anything under the lock also updates that row (`Write` sees to it). So it may read any state of that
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
from . import states
from .lookups import Lookup
from .scopes import Scoped


class Locked(Row):
    """What a row has from the Conversation that it locked."""

    locked_conversation_id: str
    now: Time


class LockedRun(Locked, RunRow):
    pass


def lock_of(conversation_id: Expression) -> FromClause:
    """A lateral probe that locks a Conversation, and has no row if it is locked already. For `Write.hold`.

    As a plain join, the planner might start from the Conversations and read them all.
    """
    row = conversations.alias("row")
    return (
        select(*(row.c[name].label(f"locked_{name}") for name in states.COLUMNS))
        .add_columns(literal_column("row.ctid").label("locked_version"))
        .where(row.c.conversation_id == conversation_id)
        .with_for_update(key_share=True, skip_locked=True)
        .correlate_except(row)
        .lateral("locked")
    )


NOW = func.clock_timestamp().label("now")


class Lock[**P, R](Scoped[P, R]):
    """For `Write.lock`. The body's query names the Conversation in its column `conversation_id`."""

    def __init__(
        self, build: Callable[P, SelectQuery], row: type[R], missing: Callable[..., Refusal]
    ) -> None:
        super().__init__(Lookup(build, row))
        self.home, self.refusal = "conversation_id", missing

    def query(self) -> SelectQuery:
        found, home = self._query_and_home()
        locked = lock_of(home.c.conversation_id)
        is_stale = (home.c.version != locked.c.locked_version).label("is_stale")
        return found.outerjoin(locked, true()).add_columns(*list(locked.c)[:-1], is_stale, NOW)


def _locking[T, **P](
    row: type[T], query: SelectQuery, key: Expression, missing: Callable[..., Refusal]
) -> Callable[[Callable[P, list[Expression]]], Lock[P, T]]:
    def declare(more_columns: Callable[P, list[Expression]]) -> Lock[P, T]:
        @wraps(more_columns)
        def build(*arguments: Any) -> SelectQuery:
            columns = more_columns(*arguments)  # pyright: ignore[reportCallIssue]
            return query.add_columns(*columns).where(key == arguments[0])

        return Lock(build, row, missing)  # pyright: ignore[reportReturnType]

    return declare


def on_conversation[T, **P](row: type[T]) -> Callable[[Callable[P, list[Expression]]], Lock[P, T]]:
    """For a function that takes a Conversation's id first, and returns the further columns to read."""
    key = conversations.c.conversation_id
    query = select(key).where(visibility.CONVERSATION)
    return _locking(row, query, key, lambda given, *_: not_found("Conversation", given, "conversationId"))


def on_run[T, **P](row: type[T]) -> Callable[[Callable[P, list[Expression]]], Lock[P, T]]:
    """For a function that takes a Run's id first, and returns the columns to read beside `RunRow`'s."""
    query = select(*(runs.c[name] for name in RunRow.__annotations__)).where(visibility.RUN)
    return _locking(row, query, runs.c.run_id, lambda given, *_: not_found("Run", given, "runId"))


@on_conversation(Locked)
def conversation(conversation_id: str) -> list[Expression]:
    return []


@on_run(LockedRun)
def run(run_id: str) -> list[Expression]:
    return []
