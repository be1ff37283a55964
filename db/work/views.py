"""The Run View: one snapshot of one Run, and the judgement of whether it may complete."""

from sqlalchemy import Table, func, select

from .. import tables, visibility
from ..engine.lookups import by
from ..enums import LIVE_STATUSES, FinalityBlocker, RunPhase, RunStatus, TaskStatus
from ..rows import Row
from ..tables import Expression, approvals, messages, runs, turns
from . import pending_approvals, tasks


class View(Row):
    status: RunStatus
    active_turns: int
    running_turns: int
    all_tasks: int
    open_tasks: int
    unread_messages: int
    pending_approvals: int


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
    _count("completed_tasks", tables.tasks, tables.tasks.c.status == TaskStatus.COMPLETED),
    _count("unread_messages", messages, messages.c.read_at.is_(None)),
    _count("pending_approvals", approvals, pending_approvals.PENDING),
)
OF_RUN = by(View, _COUNTS.where(visibility.RUN), runs.c.run_id)


def blockers(view: View) -> list[FinalityBlocker]:
    counts = {
        FinalityBlocker.ACTIVE_TURNS: view["active_turns"],
        FinalityBlocker.OPEN_TASKS: view["open_tasks"],
        FinalityBlocker.UNREAD_MESSAGES: view["unread_messages"],
        FinalityBlocker.PENDING_APPROVALS: view["pending_approvals"],
    }
    return [blocker for blocker, count in counts.items() if count]


def phase(view: View) -> RunPhase:
    if (status := view["status"]) != RunStatus.RUNNING:
        return RunPhase(status) if status in LIVE_STATUSES else RunPhase.ENDED
    in_order = {
        RunPhase.FINALIZING: view["all_tasks"] and not view["open_tasks"],
        RunPhase.MEMBERS_WORKING: view["running_turns"],
        RunPhase.AWAITING_APPROVAL: view["pending_approvals"],
        RunPhase.DISPATCHING: view["unread_messages"],
        RunPhase.WAITING: view["open_tasks"],
    }
    return next((name for name, fits in in_order.items() if fits), RunPhase.COORDINATING)
