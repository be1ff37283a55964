"""What a Conversation's row keeps count of. A write reads it with the lock, changes it here, and stores it once."""

from dataclasses import dataclass, field, fields
from operator import attrgetter, itemgetter
from typing import Any, Self

from sqlalchemy import update

from ..enums import EventKind
from ..tables import conversations
from ..times import SECOND, Time
from .statements import Call, Query
from .vectors import change

# How long a Run must have been idle before its coordinator is told.
IDLE_TIME = 5 * SECOND

_OF_WORK = (EventKind.TASK_CHANGED, EventKind.APPROVAL_CHANGED)


@dataclass(slots=True)
class ConversationState:
    conversation_id: str
    last_event_sequence: int
    last_run_number: int
    run_count: int
    last_activity_at: Time
    # The rest is about its live Run. The migration says what each means.
    live_activity_at: Time | None
    wakes_in_a_row: int
    may_have_work: bool
    idle_check_at: Time | None
    idle: bool
    idle_notice_id: str | None
    # These are only read. Triggers and their own statements store them.
    tenant: str | None
    live_run_id: str | None
    live_subagents: int

    # The rest lasts only as long as the write.
    # Notices that may no longer be wanted: the member that has each, and its metadata.
    doubtful_notices: set[tuple[str, str]] = field(init=False, default_factory=set)
    # Whether a member may have become due, which waiting claims want to hear.
    may_wake: bool = field(init=False, default=False)
    _in_row: tuple[Any, ...] = field(init=False)

    def __post_init__(self) -> None:
        self._in_row = _to_store(self)

    @classmethod
    def of(cls, locked_row: Any) -> Self:
        return cls(*_from_locked_row(locked_row))

    def count_event(self, kind: EventKind, run_id: str | None, now: Time) -> None:
        """The times of activity move at most once a second: they are indexed, which makes changing them costly."""
        self.last_event_sequence += 1
        if now - self.last_activity_at >= SECOND:
            self.last_activity_at = now
        if run_id is None or run_id != self.live_run_id:
            return
        if now - (self.live_activity_at or 0) >= SECOND:
            self.live_activity_at = now
        if kind in _OF_WORK:
            self.may_have_work, self.idle_notice_id = True, None
        if self.may_have_work and not self.idle and self.idle_check_at is None:
            self.idle_check_at = now + IDLE_TIME

    def begin_run(self, run_id: str, now: Time) -> int:
        """Returns the new Run's number."""
        self.run_count += 1
        self.last_run_number += 1
        self.live_run_id, self.live_activity_at, self.live_subagents, self.wakes_in_a_row = run_id, now, 0, 0
        self.may_have_work, self.idle_check_at, self.idle, self.idle_notice_id = False, None, False, None
        return self.last_run_number

    def differs_from_row(self) -> bool:
        return _to_store(self) != self._in_row

    def stored(self) -> Call[None]:
        self._in_row = _to_store(self)
        return Call(_store, self._in_row)


@change
def _store(
    conversation_id: str,
    last_event_sequence: int,
    last_run_number: int,
    run_count: int,
    last_activity_at: Time,
    live_activity_at: Time | None,
    wakes_in_a_row: int,
    may_have_work: bool,
    idle_check_at: Time | None,
    idle: bool,
    idle_notice_id: str | None,
) -> Query:
    values = dict(locals())
    return (
        update(conversations)
        .where(conversations.c.conversation_id == values.pop("conversation_id"))
        .values(values)
    )


COLUMNS = [each.name for each in fields(ConversationState) if each.init]
_from_locked_row = itemgetter(*(f"locked_{name}" for name in COLUMNS))
_to_store = attrgetter(*_store.types)
