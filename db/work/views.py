"""The Run View: one snapshot of one Run, and the judgement of whether it may complete."""

from typing import Any

from sqlalchemy import Table, Text, func, select

from .. import records, tables
from ..engine import locks
from ..engine.lookups import Lookup
from ..engine.statements import RUN_ID, Expression, Row, Statement
from ..tables import approvals, messages, runs, turns
from . import tasks

_BLOCKED_BY = {
    "active_turns": "ACTIVE_TURNS",
    "open_tasks": "OPEN_TASKS",
    "unread_messages": "UNREAD_MESSAGES",
    "pending_approvals": "PENDING_APPROVALS",
}


def _count(name: str, table: Table, *where: Expression) -> Expression:
    return select(func.count()).where(table.c.run_id == runs.c.run_id, *where).scalar_subquery().label(name)


_active = select().where(
    turns.c.conversation_id == runs.c.conversation_id,
    turns.c.run_id == runs.c.run_id,
    turns.c.finished_at.is_(None),
)
_COUNTS = select(
    runs.c.status,
    _active.add_columns(func.count()).scalar_subquery().label("active_turns"),
    # As a condition, started_at would offer the planner the index of all Turns that ever ran.
    _active.add_columns(func.count(turns.c.started_at)).scalar_subquery().label("running_turns"),
    _count("all_tasks", tables.tasks),
    _count("open_tasks", tables.tasks, tasks.OPEN),
    _count("completed_tasks", tables.tasks, tables.tasks.c.status == "COMPLETED"),
    _count("unread_messages", messages, messages.c.read_at.is_(None)),
    _count("pending_approvals", approvals, approvals.c.status == "PENDING"),
).where(records.RUN_VISIBLE)

OF_RUN = Lookup(lambda key: _COUNTS.where(runs.c.run_id == key.run_id), run_id=Text)
READ = Statement(_COUNTS.where(runs.c.run_id == RUN_ID))


def blockers(view: Row) -> list[str]:
    return [blocker for count, blocker in _BLOCKED_BY.items() if view[count]]


def phase(view: Row) -> str:
    status = view["status"]
    if status != "RUNNING":
        return status if status in locks.LIVE_STATUSES else "ENDED"
    in_order: dict[str, Any] = {
        "FINALIZING": view["all_tasks"] and not view["open_tasks"],
        "MEMBERS_WORKING": view["running_turns"],
        "AWAITING_APPROVAL": view["pending_approvals"],
        "DISPATCHING": view["unread_messages"],
        "WAITING": view["open_tasks"],
    }
    return next((name for name, fits in in_order.items() if fits), "COORDINATING")
