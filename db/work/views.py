"""The Run View: one snapshot of one Run, and the judgement of whether it may complete."""

from sqlalchemy import or_, select

from .. import indexes, tables, visibility
from ..engine.lookups import by
from ..enums import LIVE_STATUSES, FinalityBlocker, MessageSender, NoticeKind, RunPhase, RunStatus, TaskStatus
from ..ownership import active_turns
from ..plans import count_of, unindexed
from ..rows import Row
from ..tables import Expression, SelectQuery, messages, runs, turns
from . import boards, mailboxes, stalls


class View(Row):
    status: RunStatus
    active_turns: int
    running_turns: int
    all_tasks: int
    open_tasks: int
    unread_messages: int
    blocking_messages: int
    pending_approvals: int


def _count(name: str, query: SelectQuery, *where: Expression) -> Expression:
    return count_of(query.where(*([unindexed(*where)] if where else []))).label(name)


# These tell a member not to wait any longer. With no other blocker nobody is waiting, so they need not be read.
_ONLY_NEWS = (NoticeKind.APPROVAL_CANCELLED, NoticeKind.SUBAGENT_FAILED)
_IS_ONLY_NEWS = (messages.c.sender == MessageSender.SYSTEM) & or_(*map(mailboxes.is_notice, _ONLY_NEWS))
_active = active_turns.of_run(runs.c.conversation_id, runs.c.run_id)
_tasks = indexes.TASKS_IN_ORDER.select(key=[runs.c.run_id])
_unread = indexes.UNREAD_MESSAGES_IN_ORDER.select(key=[runs.c.run_id])
_COUNTS = select(
    runs.c.status,
    _count("active_turns", _active),
    _count("running_turns", _active, turns.c.started_at.is_not(None)),
    _count("all_tasks", _tasks),
    _count("open_tasks", _tasks, boards.OPEN),
    _count("completed_tasks", _tasks, tables.tasks.c.status == TaskStatus.COMPLETED),
    _count("unread_messages", _unread),
    _count("blocking_messages", _unread, ~_IS_ONLY_NEWS),
    _count("pending_approvals", boards.pending_approvals(runs.c.run_id)),
)
COUNTS = by(View, _COUNTS, runs.c.run_id)
_WHOLE = _COUNTS.add_columns(runs.c.run_id, runs.c.conversation_id, stalls.OF_RUN.label("stalls"))
OF_RUN = by(View, _WHOLE.where(visibility.RUN), runs.c.run_id, home="conversation_id")


def blockers(view: View) -> list[FinalityBlocker]:
    counts = {
        FinalityBlocker.ACTIVE_TURNS: view["active_turns"],
        FinalityBlocker.OPEN_TASKS: view["open_tasks"],
        FinalityBlocker.UNREAD_MESSAGES: view["blocking_messages"],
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
