"""Noticing a RUNNING Run that has work and nobody doing it, and telling its coordinator once.

Each write in a Run that may have work asks for a check a few seconds later (`ConversationState.count_event`). The
watchdog makes it, and a Run that it finds idle is looked at again at the end of every write.
"""

from sqlalchemy import and_, case, func, or_, select, true
from sqlalchemy.dialects.postgresql import array

from .. import indexes
from ..engine import locks
from ..engine.lookups import lookup
from ..engine.statements import Query, TextValue, statement
from ..engine.states import IDLE_TIME
from ..engine.writes import Write
from ..enums import ApprovalPolicy, EventKind, NoticeKind, RunStatus
from ..ownership import active_turns, events, members
from ..plans import any_row, unindexed
from ..rows import Row
from ..tables import Expression, SelectQuery, conversations, messages, runs, turns
from ..times import Time
from . import boards, mailboxes, notices
from .mailboxes import Notice

CHECKS_PER_STEP = 100

_run, _conversation = runs.c, conversations.c
# The Events with which a Run can become idle.
_CAUSES = (
    EventKind.TURN_STATUS_CHANGED,
    EventKind.MESSAGES_READ,
    EventKind.TASK_CHANGED,
    EventKind.APPROVAL_CHANGED,
    EventKind.RUN_STATUS_CHANGED,
)

_HAS_WORK = or_(boards.has_task(_run.run_id, boards.OPEN), boards.has_pending_approval(_run.run_id))


def nothing_happens(notice_id: TextValue | None) -> Expression:
    """Of a Run: no active Turn, no unread mail and nothing for a user to decide, but for that notice and its wake."""
    other_turns = active_turns.of_run(_run.conversation_id, _run.run_id, turns.c.turn_id)
    other_mail = indexes.UNREAD_MESSAGES_IN_ORDER.select(key=[_run.run_id])
    return and_(
        unindexed(_run.status == RunStatus.RUNNING),
        ~any_row(other_turns.where(turns.c.message_ids.is_distinct_from(array([notice_id])))),
        ~any_row(other_mail.where(messages.c.message_id.is_distinct_from(notice_id))),
        ~and_(_run.approval_policy == ApprovalPolicy.USER, boards.has_pending_approval(_run.run_id)),
    )


def is_idle(notice_id: TextValue | None) -> Expression:
    return and_(nothing_happens(notice_id), _HAS_WORK)


class _Judgement(Row):
    conversation_id: str
    has_work: bool
    # Null unless it is idle.
    idle_since: Time | None


@lookup(_Judgement)
def _judge(run_id: str, notice_id: str | None) -> SelectQuery:
    since = func.greatest(events.last_time(_run.run_id, _CAUSES), _run.updated_at)
    idle_since = case((is_idle(notice_id), since)).label("idle_since")
    return select(_run.conversation_id, _HAS_WORK.label("has_work"), idle_since).where(_run.run_id == run_id)


@lookup(Row)
def _active_turn(session_id: str) -> SelectQuery:
    return active_turns.current(session_id, turns.c.turn_id)


@statement(locks.Locked)
def _lock_those_to_check() -> Query:
    due = select(_conversation.conversation_id).where(_conversation.idle_check_at <= func.now())
    due = due.order_by(_conversation.idle_check_at).subquery("due")
    locked = locks.lock_of(due.c.conversation_id)
    return select(locked, locks.NOW).join_from(due, locked, true()).limit(CHECKS_PER_STEP)


async def check(write: Write) -> bool:
    """Make one batch of the checks that are due. Returns whether there may be more."""
    locked = await write.all(_lock_those_to_check())
    states = [write.hold(row) for row in locked]
    calls = (_judge(state.live_run_id, state.idle_notice_id) for state in states if state.live_run_id)
    judgements = {row["conversation_id"]: row for row in await write.all(*calls)}
    for row in locked:
        state, judgement = write.hold(row), judgements.get(row["locked_conversation_id"])
        since = judgement["idle_since"] if judgement else None
        state.may_have_work, state.idle_check_at = bool(judgement and judgement["has_work"]), None
        if state.idle and since is None:
            await review(write)
        elif state.idle or since is None or state.live_run_id is None:
            continue
        elif write.now < since + IDLE_TIME:
            state.idle_check_at = since + IDLE_TIME
        else:
            state.idle = True
            state.idle_notice_id = state.idle_notice_id or _tell(write, state.live_run_id)
    return len(locked) == CHECKS_PER_STEP


def _tell(write: Write, run_id: str) -> str:
    text = (
        "The Run has open work, but nobody is working or has mail. Hand the work out again, or end the Run."
    )
    (message_id,) = mailboxes.notify(write, run_id, [Notice(members.COORDINATOR, NoticeKind.RUN_IDLE, text)])
    return message_id


async def review(write: Write) -> None:
    """At the end of a write in a Run that was idle. If it no longer is, its unread notice is withdrawn."""
    state, run_id = write.conversation, write.conversation.live_run_id
    if (
        run_id
        and state.idle_notice_id
        and (await write.one(_judge(run_id, state.idle_notice_id)))["idle_since"]
    ):
        return
    state.idle, state.idle_check_at = False, write.now + IDLE_TIME
    if run_id:
        notices.doubt(write, members.COORDINATOR, NoticeKind.RUN_IDLE)
        was_unread = state.idle_notice_id in await notices.withdraw_doubtful(write, run_id)
        # A coordinator that never saw the notice has not been told. One that polls for mail sees it and then opens a
        # Turn, and would do so every few seconds for ever if it were told again.
        if was_unread and not await write.maybe(_active_turn(write.conversation_id)):
            state.idle_notice_id = None
