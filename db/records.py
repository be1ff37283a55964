"""Records: the columns that a row of each kind carries for GraphQL fields to read."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Table, case, func, select

from . import indexes, tables, visibility
from .plans import any_row
from .tables import Expression, SelectQuery, TableColumn

# A longer value is deferred: it stays in the database until a field asks for it. A page of 100 rows thus costs
# the same whatever they hold, and an answer that would be too large is refused before it is read.
SHORT_BYTES = 512


def is_deferred(column: TableColumn) -> bool:
    return isinstance(column.type, tables.DeferredText | tables.DeferredList)


def name(column: TableColumn) -> str:
    """A column's name in its record. A Session's all start with `session_`, so that it can share a row."""
    own = column.table is tables.sessions and not column.primary_key
    return f"session_{column.name}" if own else column.name


def size_name(column: TableColumn) -> str:
    """Where a record has the size of a value that was deferred. The value itself is then null."""
    return f"{name(column)}_bytes"


def _record(table: Table, *left_out: str) -> list[Expression]:
    record: list[Expression] = []
    for column in table.c:
        if column.name in left_out or column.name == "input_hash":
            continue
        if is_deferred(column):
            listed = isinstance(column.type, tables.DeferredList)
            size = func.octet_length(func.array_to_string(column, ",") if listed else column)
            record.append(case((size <= SHORT_BYTES, column)).label(name(column)))
            record.append(case((size > SHORT_BYTES, size)).label(size_name(column)))
        else:
            record.append(column.label(name(column)))
    return record


_task = tables.tasks.c

_requested = any_row(indexes.APPROVALS_BY_TASK.select(key=(_task.task_id, _task.run_id)))
_REQUIRES_APPROVAL = (_task.created_for_approval | _requested).label("requires_approval")

_LIVE_RUN_STATE = [
    column.name for column in tables.conversations.c if column.name.startswith(("live_", "idle"))
]
CONVERSATION = _record(
    tables.conversations,
    *("last_run_number", "legacy_run_id", "lost_runs", "source_hash", "wakes_in_a_row", "may_have_work"),
    *_LIVE_RUN_STATE,
)
RUN = _record(tables.runs, "tenant")
SESSION = _record(tables.sessions, "parent_missing", "ambiguous")
TURN = _record(
    tables.turns,
    "finished_by_holder",
    "lease_seconds",
    "claim_id",
    "message_ids",
    "holder_role",
    "interrupted",
)
MESSAGE = _record(tables.messages)
TASK = [*_record(tables.tasks, "created_for_approval"), _REQUIRES_APPROVAL]
APPROVAL = _record(tables.approvals, "conversation_id", "tenant", "policy")
EVENT = _record(tables.events, "activity_stored")
ANOMALY = _record(tables.anomalies, "resolved")


def in_visible_run(table: Table, record: list[Expression]) -> SelectQuery:
    """The record, with the id of its Run's Conversation."""
    of_run = tables.runs.c.run_id == table.c.run_id
    return (
        select(*record, tables.runs.c.conversation_id)
        .join_from(table, tables.runs, of_run)
        .where(visibility.RUN)
    )


def made(record: list[Expression], values: Mapping[str, object]) -> Any:
    """The record of a row that a write has just asked for, so that it need not be read back. The rest is null."""
    return {column.name: None for column in record} | dict(values)


def updated(row: Any, values: Mapping[str, object]) -> Any:
    """A record with the values that a write has just given it."""
    return dict(row) | dict(values) | {f"{name}_bytes": None for name in values}
