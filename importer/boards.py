"""The task boards of a Conversation's Runs, and the approvals that rest on them."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from ..db import tables
from ..db.values import storable
from . import cells, cycles, rows
from .cells import Unreadable
from .drafts import Draft, Record
from .reports import Adjustment
from .rows import Cell
from .runs import Run

_TASK_STATUSES = cells.statuses("pending in_progress completed")
_APPROVAL_STATUSES = cells.statuses("pending approved changes_requested superseded cancelled")


class _Task(NamedTuple):
    row: rows.Task
    record: Record
    blocked_by: list[str]
    metadata: Any


def add_all(
    draft: Draft, tasks: list[rows.Task], approvals: list[rows.Approval], runs: dict[str, Run]
) -> None:
    boards: defaultdict[str, list[rows.Task]] = defaultdict(list)
    for row in tasks:
        boards[row.org_run_id].append(row)
    open_tasks: set[tuple[Cell, ...]] = set()
    for board in boards.values():
        open_tasks.update(row.key for row in _add_board(draft, board) if row.status != "completed")
    for row, record in _in_order(draft.readable(approvals, lambda row: (row, _read_approval(row)))):
        # Approving completes the linked task, which therefore has to be there and open.
        decidable = record["status"] == "PENDING" and runs[row.org_run_id].is_live
        if decidable and row.source_task_id and (row.org_run_id, row.source_task_id) not in open_tasks:
            draft.adjust(Adjustment.APPROVAL_UNLINKED)
            record["task_id"] = None
        unlinked = None if record["task_id"] else row.source_task_id
        record["metadata"] = cells.metadata(policy=row.policy, sourceTaskId=unlinked)
        draft.add(tables.approvals, record, row)


def _in_order(read: Iterable[Any]) -> list[Any]:
    """Sorts tuples that each start with a legacy row and its record, oldest first."""
    return sorted(
        read, key=lambda item: (item[1]["created_at"], cells.nanoseconds(item[0].created_at), item[0].key)
    )


def _add_board(draft: Draft, board: list[rows.Task]) -> list[rows.Task]:
    """Add one Run's tasks, and return the rows of those that were imported."""
    tasks: dict[str, _Task] = {task.row.id: task for task in _in_order(draft.readable(board, _read_task))}
    # An old row may record a dependency only on the blocker's side.
    for row in board:
        with suppress(Unreadable):
            for blocked in _task_ids(row.blocks_json, "blocks_json"):
                if blocked in tasks:
                    tasks[blocked].blocked_by.append(storable(row.id))
    for task_id in cycles.find({task_id: task.blocked_by for task_id, task in tasks.items()}):
        draft.reject(tasks.pop(task_id).row, "its dependencies form a cycle")
    for task in tasks.values():
        named = dict.fromkeys(task.blocked_by)
        dropped = [blocker for blocker in named if blocker not in tasks]
        if dropped:
            draft.adjust(Adjustment.BLOCKER_DROPPED)
        task.record["blocked_by"] = [blocker for blocker in named if blocker in tasks]
        task.record["metadata"] = cells.metadata(metadata=task.metadata, droppedBlockers=dropped or None)
        draft.add(tables.tasks, task.record, task.row)
    return [task.row for task in tasks.values()]


def _task_ids(cell: Cell, column: str) -> list[str]:
    listed = cells.document(cell)
    if listed is None:
        return []
    if not (isinstance(listed, list) and all(type(item) in (str, int) for item in listed)):
        raise Unreadable(f"its {column} is not a list of ids")
    return [str(item) for item in listed]


def _read_task(row: rows.Task) -> _Task:
    _task_ids(row.blocks_json, "blocks_json")
    metadata = cells.document(row.metadata_json)
    record = {
        "run_id": row.org_run_id,
        "task_id": cells.identifier(row.id, "id"),
        "status": cells.status(row.status, _TASK_STATUSES),
        "owner_member_id": row.owner and cells.identifier(row.owner, "owner"),
        "created_at": cells.time(row.created_at, "created_at"),
        "updated_at": cells.time(row.updated_at, "updated_at"),
        "subject": storable(row.subject or ""),
        "description": storable(row.description),
        "output": _take_output(metadata),
    }
    return _Task(row, record, _task_ids(row.blocked_by_json, "blocked_by_json"), metadata)


def _take_output(metadata: Any) -> str | None:
    output = metadata.get("output") if isinstance(metadata, dict) else None
    for name in ("content", "summary"):
        if isinstance(output, dict) and isinstance(output.get(name), str) and output[name]:
            return output.pop(name)
    return None


def _read_approval(row: rows.Approval) -> Record:
    return {
        "run_id": row.org_run_id,
        "approval_id": cells.identifier(row.approval_id, "approval_id"),
        "member_id": cells.identifier(row.source_member_id, "source_member_id"),
        "task_id": row.source_task_id and cells.identifier(row.source_task_id, "source_task_id"),
        "status": cells.status(row.status, _APPROVAL_STATUSES),
        "created_at": cells.time(row.created_at, "created_at"),
        "decided_at": cells.optional_time(row.resolved_at, "resolved_at"),
        "decided_by": storable(row.decision_by),
        "title": storable(row.plan_title or ""),
        "content": storable(row.plan_content or ""),
        "feedback": storable(row.feedback),
    }
