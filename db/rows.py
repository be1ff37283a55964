"""The types of the rows that several modules read.

At run time a row is an asyncpg Record, and its enums are plain text, so compare them with `==`. A statement
fails when it is first built if it lacks a column of its row's type. Deferred columns are left out here, because
a row holds null in their place whenever they are long.
"""

from typing import TypedDict

from .enums import (
    ApprovalPolicy,
    ApprovalStatus,
    EventKind,
    PauseCause,
    RunStatus,
    SessionRole,
    TaskStatus,
    TurnStatus,
)
from .times import Time


class Row(TypedDict):
    """Any row. As a statement's row type, it says that only GraphQL fields read the columns."""


class ConversationRow(Row):
    conversation_id: str
    last_event_sequence: int


class RunRow(Row):
    run_id: str
    conversation_id: str
    status: RunStatus
    paused_by: PauseCause | None
    approval_policy: ApprovalPolicy


class SessionRow(Row):
    session_id: str
    session_role: SessionRole | None


class TurnKey(Row):
    session_id: str
    turn_id: str


class TurnRow(TurnKey):
    run_id: str
    conversation_id: str
    position: int
    status: TurnStatus
    started_at: Time | None
    lease_expires_at: Time | None
    attempt: int | None


class MessageRow(Row):
    run_id: str
    message_id: str


class TaskRow(Row):
    run_id: str
    task_id: str
    status: TaskStatus
    owner_member_id: str | None
    requires_approval: bool


class ApprovalRow(Row):
    run_id: str
    approval_id: str
    member_id: str
    task_id: str | None
    status: ApprovalStatus
    decided_by: str | None


class EventRow(Row):
    conversation_id: str
    sequence: int
    kind: EventKind
    created_at: Time
