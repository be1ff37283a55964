"""The tables, as statements see them. Their constraints, indexes and triggers are in `migrations/versions`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    DateTime,
    Integer,
    LargeBinary,
    MetaData,
    Select,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import ARRAY

schema = MetaData()

type Expression = ColumnElement[Any]
type SelectQuery = Select[*tuple[Any, ...]]

Timestamp = DateTime(timezone=True)
Texts = ARRAY(Text)
type TableColumn = Column[Any]


class DeferredText(Text):
    """Text that may be large. Rows carry it only while it is short: see `records`."""


class DeferredList(ARRAY[str]):
    """A list of ids that may be large, and is carried like `DeferredText`."""

    def __init__(self, item_type: Any = Text) -> None:
        super().__init__(item_type)


def _table(name: str, key: str, /, **columns: Any) -> Table:
    """`key` names the primary key's columns."""
    return Table(
        f"agent_org_{name}",
        schema,
        *(Column(column, type_, primary_key=column in key.split()) for column, type_ in columns.items()),
        implicit_returning=False,
    )


sessions = _table(
    "sessions",
    "session_id",
    session_id=Text,
    conversation_id=Text,
    role=Text,
    run_id=Text,
    parent_session_id=Text,
    parent_missing=Boolean,
    ambiguous=Boolean,
    agent_id=Text,
    title=DeferredText,
    metadata=DeferredText,
    created_at=Timestamp,
    input_hash=LargeBinary,
)

conversations = _table(
    "conversations",
    "conversation_id",
    conversation_id=Text,
    title=DeferredText,
    labels=DeferredList,
    metadata=DeferredText,
    created_at=Timestamp,
    last_run_number=Integer,
    run_count=Integer,
    last_event_sequence=Integer,
    legacy_run_id=Text,
    lost_runs=Boolean,
    source_hash=LargeBinary,
    input_hash=LargeBinary,
    tenant=Text,
    last_activity_at=Timestamp,
    live_run_id=Text,
    live_status=Text,
    live_activity_at=Timestamp,
    live_subagents=Integer,
    wakes_in_a_row=Integer,
    may_have_work=Boolean,
    idle_check_at=Timestamp,
    idle=Boolean,
    idle_notice_id=Text,
)

labels = _table(
    "labels",
    "label created_at conversation_id",
    label=Text,
    created_at=Timestamp,
    conversation_id=Text,
    tenant=Text,
)

runs = _table(
    "runs",
    "run_id",
    run_id=Text,
    conversation_id=Text,
    number=Integer,
    status=Text,
    paused_by=Text,
    approval_policy=Text,
    continued_from_run_id=Text,
    originating_message_id=Text,
    created_at=Timestamp,
    updated_at=Timestamp,
    completed_at=Timestamp,
    goal=DeferredText,
    summary=DeferredText,
    end_reason=DeferredText,
    tenant=Text,
    retry_delays_seconds=ARRAY(Integer),
    wake_budget=Integer,
    metadata=DeferredText,
    input_hash=LargeBinary,
)

mappings = _table(
    "run_sessions",
    "run_id session_id",
    run_id=Text,
    session_id=Text,
    conversation_id=Text,
    role=Text,
    member_id=Text,
    replaced=Boolean,
    position=BigInteger,
)

turns = _table(
    "turns",
    "session_id turn_id",
    session_id=Text,
    turn_id=Text,
    run_id=Text,
    conversation_id=Text,
    position=BigInteger,
    status=Text,
    created_at=Timestamp,
    started_at=Timestamp,
    finished_at=Timestamp,
    finished_by_holder=Boolean,
    lease_seconds=Integer,
    lease_expires_at=Timestamp,
    claim_id=Text,
    attempt=Integer,
    message_ids=Texts,
    holder_role=Text,
    interrupted=Boolean,
    error=DeferredText,
    metadata=DeferredText,
    input_hash=LargeBinary,
)

messages = _table(
    "messages",
    "run_id message_id",
    run_id=Text,
    message_id=Text,
    position=BigInteger,
    sender=Text,
    from_member_id=Text,
    to_member_id=Text,
    created_at=Timestamp,
    read_at=Timestamp,
    actor=Text,
    text=DeferredText,
    metadata=DeferredText,
    input_hash=LargeBinary,
)

mailboxes = _table(
    "mailboxes",
    "run_id member_id",
    run_id=Text,
    member_id=Text,
    failed_wakes=Integer,
    due_at=Timestamp,
    conversation_id=Text,
    tenant=Text,
    session_id=Text,
    agent_id=Text,
    for_root=Boolean,
    busy=Boolean,
)

tasks = _table(
    "tasks",
    "run_id task_id",
    run_id=Text,
    task_id=Text,
    position=BigInteger,
    status=Text,
    owner_member_id=Text,
    blocked_by=DeferredList,
    created_for_approval=Boolean,
    created_at=Timestamp,
    updated_at=Timestamp,
    subject=DeferredText,
    description=DeferredText,
    output=DeferredText,
    metadata=DeferredText,
    input_hash=LargeBinary,
)

approvals = _table(
    "approvals",
    "run_id approval_id",
    run_id=Text,
    approval_id=Text,
    position=BigInteger,
    member_id=Text,
    task_id=Text,
    status=Text,
    created_at=Timestamp,
    decided_at=Timestamp,
    decided_by=Text,
    conversation_id=Text,
    tenant=Text,
    policy=Text,
    title=DeferredText,
    content=DeferredText,
    feedback=DeferredText,
    metadata=DeferredText,
    input_hash=LargeBinary,
)

events = _table(
    "events",
    "conversation_id sequence",
    conversation_id=Text,
    sequence=Integer,
    kind=Text,
    created_at=Timestamp,
    actor=Text,
    run_id=Text,
    session_id=Text,
    details=DeferredText,
    as_session_id=Text,
    as_turn_id=Text,
    activity_stored=Boolean,
)

requests = _table(
    "requests",
    "conversation_id run_id request_id",
    conversation_id=Text,
    run_id=Text,
    request_id=Text,
    input_hash=LargeBinary,
)

deletions = _table("deletions", "", conversation_id=Text, run_id=Text)

tombstones = _table("tombstones", "conversation_id", conversation_id=Text, tenant=Text, deleted_at=Timestamp)

retired_ids = _table("retired_ids", "digest", digest=LargeBinary)

anomalies = _table(
    "anomalies",
    "anomaly_id",
    anomaly_id=Text,
    position=BigInteger,
    kind=Text,
    conversation_id=Text,
    run_ids=Texts,
    session_ids=Texts,
    explanation=DeferredText,
    resolved_at=Timestamp,
    resolved=Boolean,
)

tokens = _table(
    "tokens",
    "secret_hash",
    secret_hash=LargeBinary,
    name=Text,
    role=Text,
    created_at=Timestamp,
    revoked_at=Timestamp,
    token_id=Text,
    maker_id=Text,
    tenant=Text,
    conversation_id=Text,
    run_id=Text,
    session_id=Text,
    turn_id=Text,
    expires_at=Timestamp,
)

# The tables that a table's triggers write to. A write to the first must be sent before the second is read.
TRIGGERED = {
    conversations.name: {labels.name, runs.name, mailboxes.name, approvals.name},
    runs.name: {conversations.name},
    mappings.name: {conversations.name, mailboxes.name},
    turns.name: {mailboxes.name},
}
