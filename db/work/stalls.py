"""Saying why nothing happens: a member's wake state, and a Run's stalls. Both are computed when they are read."""

from sqlalchemy import Text, and_, case, cast, func, null, or_, select, true
from sqlalchemy.dialects.postgresql import array

from .. import tables, times
from ..engine.lookups import lookup
from ..enums import PauseCause, RunStatus, Stall, TurnStatus, WakeState
from ..ownership import active_turns, events
from ..plans import any_row, unindexed
from ..rows import Row
from ..tables import Expression, SelectQuery, conversations, messages, runs, turns
from . import boards, idleness, mailboxes

PATIENCE_SECONDS = 60
UNLEASED_SECONDS = 600

_run, _mailbox, _turn, _conversation = runs.c, tables.mailboxes.c, turns.c, conversations.c


def _longer_ago_than(time: Expression, seconds: int) -> Expression:
    return func.now() - time >= times.seconds(seconds)


def _has_mailbox(*where: Expression) -> Expression:
    own = select(tables.mailboxes).where(_mailbox.run_id == _run.run_id, unindexed(*where))
    return any_row(own.correlate_except(tables.mailboxes))


_active = active_turns.of_run(
    _run.conversation_id,
    _run.run_id,
    *_turn["session_id", "status", "created_at", "started_at", "lease_expires_at"],
).lateral("active")


def _has_turn(status: TurnStatus, *where: Expression) -> Expression:
    return any_row(select(_active).where(unindexed(_active.c.status == status, *where)))


def _of_conversation(column: Expression) -> Expression:
    own = select(column).where(_conversation.conversation_id == _run.conversation_id)
    return own.correlate_except(conversations).scalar_subquery()


_session_works = active_turns.current(
    _active.c.session_id, _turn.status == TurnStatus.RUNNING
).scalar_subquery()
_roots_run_id = active_turns.current(_run.conversation_id, _turn.run_id).scalar_subquery()
_is_told_and_idle = and_(
    _of_conversation(_conversation.idle), idleness.is_idle(_of_conversation(_conversation.idle_notice_id))
)
_is_done_and_quiet = and_(
    boards.has_task(_run.run_id),
    ~boards.has_task(_run.run_id, boards.OPEN),
    idleness.nothing_happens(cast(null(), Text)),
    _longer_ago_than(func.coalesce(events.last_time(_run.run_id), _run.updated_at), PATIENCE_SECONDS),
)
_WHEN = {
    Stall.WAKES_EXHAUSTED: _has_mailbox(mailboxes.EXHAUSTED),
    Stall.UNCLAIMED_MAIL: _has_mailbox(
        or_(
            _mailbox.session_id.is_(None),
            ~_mailbox.busy & _longer_ago_than(_mailbox.due_at, PATIENCE_SECONDS),
        )
    ),
    Stall.UNSTARTED_TURN: _has_turn(
        TurnStatus.QUEUED, _longer_ago_than(_active.c.created_at, PATIENCE_SECONDS), ~_session_works
    ),
    Stall.BLOCKED_BY_EARLIER_RUN: and_(_roots_run_id != _run.run_id, _has_mailbox(_mailbox.for_root)),
    Stall.UNLEASED_TURN: _has_turn(
        TurnStatus.RUNNING,
        _active.c.lease_expires_at.is_(None),
        _longer_ago_than(_active.c.started_at, UNLEASED_SECONDS),
    ),
    Stall.IDLE: or_(_is_told_and_idle, _is_done_and_quiet),
    Stall.AWAITING_RESUME: and_(
        _run.paused_by.in_((PauseCause.BUDGET, PauseCause.RECOVERY)),
        _longer_ago_than(_run.updated_at, PATIENCE_SECONDS),
    ),
}
_each = array([case((condition, stall)) for stall, condition in _WHEN.items()])
# Of the Run in the enclosing query.
OF_RUN = case((_run.completed_at.is_(None), func.array_remove(_each, null())), else_=array([], type_=Text))


@lookup(Row)
def of_member(run_id: str, member_id: str, session_id: str) -> SelectQuery:
    own = select(_mailbox.due_at, mailboxes.EXHAUSTED.label("exhausted")).correlate_except(tables.mailboxes)
    own = own.where(_mailbox.run_id == run_id, _mailbox.member_id == member_id).limit(1).lateral("mailbox")
    turns_run_id = active_turns.current(session_id, _turn.run_id).scalar_subquery()
    state = case(
        (~any_row(mailboxes.unread(run_id, member_id, messages.c.message_id)), WakeState.NONE),
        # An ended Run shows nothing of what its root does in a later one.
        (
            (turns_run_id == run_id) | (_run.completed_at.is_(None) & turns_run_id.is_not(None)),
            WakeState.BUSY,
        ),
        (_run.status != RunStatus.RUNNING, WakeState.HELD),
        (own.c.exhausted, WakeState.EXHAUSTED),
        (own.c.due_at > func.now(), WakeState.BACKING_OFF),
        else_=WakeState.DUE,
    )
    found = select(state.label("wake_state"), own.c.due_at).select_from(runs.outerjoin(own, true()))
    found = found.where(_run.run_id == run_id).limit(1).correlate_except(runs, own).lateral("member")
    next_wake_at = case((found.c.wake_state.in_((WakeState.DUE, WakeState.BACKING_OFF)), found.c.due_at))
    return select(found.c.wake_state, next_wake_at.label("next_wake_at"))
