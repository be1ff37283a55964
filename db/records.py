"""What a row of each kind carries, and which rows exist for readers and writers."""

from typing import Any

from sqlalchemy import Column, ColumnElement, Select, Table, case, func, or_, select

from . import tables
from .tables import Expression, deletions

# A longer value stays in the database until a field asks for it, so that a page of 100 rows costs the same
# whatever they hold, and an answer that would be too large is refused before it is read.
SHORT_BYTES = 512


def is_long(column: ColumnElement[Any]) -> bool:
    return isinstance(column.type, tables.Long | tables.LongList)


def name(column: Column[Any]) -> str:
    """A column's name in its record. A Session's and a Run's have none in common, so one row can be both."""
    shared = column.table is tables.sessions and column.name in ("metadata", "created_at")
    return f"session_{column.name}" if shared else column.name


def _record(table: Table, *left_out: str) -> list[Expression]:
    """The table's columns. A long value `x` is null, and `x_bytes` then holds its size."""
    record: list[Expression] = []
    for column in table.c:
        if column.name in left_out or column.name == "input_hash":
            continue
        if is_long(column):
            listed = isinstance(column.type, tables.LongList)
            size = func.octet_length(func.array_to_string(column, ",") if listed else column)
            record.append(case((size <= SHORT_BYTES, column)).label(name(column)))
            record.append(case((size > SHORT_BYTES, size)).label(f"{name(column)}_bytes"))
        else:
            record.append(column.label(name(column)))
    return record


CONVERSATION = _record(tables.conversations, "last_run_number", "legacy_run_id", "lost_runs", "source_hash")
RUN = _record(tables.runs)
SESSION = _record(tables.sessions, "conversation_id", "run_id", "parent_missing", "ambiguous")
TURN = _record(
    tables.turns, "conversation_id", "finished_by_holder", "lease_seconds", "claim_id", "message_ids"
)
MESSAGE = _record(tables.messages)
TASK = _record(tables.tasks)
APPROVAL = _record(tables.approvals)
EVENT = _record(tables.events)
ANOMALY = _record(tables.anomalies, "resolved")


def no_deletion(conversation_id: Expression, covers: Expression) -> Expression:
    """Whether the Conversation has no deletion for which `covers` holds.

    There usually is none at all, which a statement finds out once. OFFSET keeps the rest a probe: a plan made
    for the empty table would otherwise join or hash all of it.
    """
    found = select(deletions.c.run_id).correlate_except(deletions)
    own = found.where(deletions.c.conversation_id == conversation_id, covers).offset(0)
    return or_(~found.exists(), ~own.exists())


def visible(conversation_id: Expression, run_id: Expression | None = None) -> Expression:
    """False from a deletion's first commit, although the rows remain until they are purged."""
    whole = deletions.c.run_id.is_(None)
    return no_deletion(conversation_id, whole if run_id is None else or_(whole, deletions.c.run_id == run_id))


CONVERSATION_VISIBLE = visible(tables.conversations.c.conversation_id)
RUN_VISIBLE = visible(tables.runs.c.conversation_id, tables.runs.c.run_id)
SESSION_VISIBLE = visible(tables.sessions.c.conversation_id, tables.sessions.c.run_id)
TURN_VISIBLE = visible(tables.turns.c.conversation_id, tables.turns.c.run_id)


def in_visible_run(table: Table, record: list[Expression]) -> Select[*tuple[Any, ...]]:
    return (
        select(*record)
        .join_from(table, tables.runs, tables.runs.c.run_id == table.c.run_id)
        .where(RUN_VISIBLE)
    )
