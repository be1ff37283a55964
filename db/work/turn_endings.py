"""Ending Turns, and all that follows from it. A holder, a lapsed lease, a recovery and a respawn all come here."""

from sqlalchemy import null, select, update

from .. import records, tables
from ..engine.statements import Query, among, statement
from ..engine.vectors import change
from ..engine.writes import Write
from ..enums import LIVE_STATUSES, EventKind, RunStatus, TurnStatus
from ..errors import Code, Refusal
from ..ownership import members
from ..rows import TurnRow
from ..tables import mappings, runs, turns
from ..times import Time
from . import mailboxes, reminders, tasks

_turn, _mailbox, _mapping = turns.c, tables.mailboxes.c, mappings.c
ACTIVE = _turn.finished_at.is_(None)


class EndingTurn(TurnRow):
    """A Turn with all that `end` needs to know."""

    finished_by_holder: bool
    message_ids: list[str] | None
    run_status: RunStatus
    # None for a subagent, and for a worker that was replaced.
    member_id: str | None
    # None while the member has no unread mail.
    failed_wakes: int | None


_member_id = (
    select(_mapping.member_id)
    .where(_mapping.run_id == _turn.run_id, _mapping.session_id == _turn.session_id, ~_mapping.replaced)
    .correlate(turns)
    .scalar_subquery()
)
# Subqueries are always probes, whereas a join may read a whole table that was small when it was last analysed.
ENDING = select(
    *records.TURN,
    _turn.finished_by_holder,
    _turn.message_ids,
    select(runs.c.status).where(runs.c.run_id == _turn.run_id).scalar_subquery().label("run_status"),
    _member_id.label("member_id"),
    select(_mailbox.failed_wakes)
    .where(_mailbox.run_id == _turn.run_id, _mailbox.member_id == _member_id)
    .scalar_subquery()
    .label("failed_wakes"),
).select_from(turns)


@statement(EndingTurn)
def active_of_conversation(conversation_id: str) -> Query:
    return ENDING.where(ACTIVE, _turn.conversation_id == conversation_id)


@statement(EndingTurn)
def active_of_run(conversation_id: str, run_id: str) -> Query:
    return ENDING.where(ACTIVE, _turn.conversation_id == conversation_id, _turn.run_id == run_id)


@statement(EndingTurn)
def active_of_sessions(session_ids: list[str]) -> Query:
    return ENDING.where(ACTIVE, among(_turn.session_id, session_ids))


@change
def _end(
    session_id: str, turn_id: str, status: TurnStatus, error: str | None, by_holder: bool, now: Time
) -> Query:
    return (
        update(turns)
        .where(_turn.session_id == session_id, _turn.turn_id == turn_id)
        .values(
            status=status, error=error, finished_at=now, finished_by_holder=by_holder, lease_expires_at=null()
        )
    )


def in_progress(session_id: str, turn_id: str, run_id: str) -> Refusal:
    return Refusal(
        Code.TURN_IN_PROGRESS,
        f"Session {session_id!r} still has the active Turn {turn_id!r} for Run {run_id!r}. Finish it, or call "
        "recoverConversation if its holder is gone.",
        sessionId=session_id,
        turnId=turn_id,
        ownerRunId=run_id,
    )


def announce(write: Write, run_id: str, session_id: str, turn_id: str, status: TurnStatus) -> None:
    write.emit(EventKind.TURN_STATUS_CHANGED, run_id, session_id, {"turnId": turn_id, "status": status})


async def end(
    write: Write,
    active: list[EndingTurn],
    status: TurnStatus,
    error: str | None = None,
    *,
    by_holder: bool = False,
) -> None:
    # The coordinator goes first, as a worker's failure may put mail in its box and outdate its `failed_wakes`.
    active = sorted(active, key=lambda turn: (turn["member_id"] != members.COORDINATOR, turn["position"]))
    for turn in active:
        announce(write, turn["run_id"], turn["session_id"], turn["turn_id"], status)
    write.apply(
        *(_end(turn["session_id"], turn["turn_id"], status, error, by_holder, write.now) for turn in active)
    )
    for turn in active:
        if turn["status"] == TurnStatus.RUNNING:
            await _follow_up(write, turn, status)


async def _follow_up(write: Write, turn: EndingTurn, status: TurnStatus) -> None:
    run_id, member_id, attempt = turn["run_id"], turn["member_id"], turn["attempt"]
    if status == TurnStatus.COMPLETED and turn["message_ids"]:
        await mailboxes.mark_read(write, run_id, turn["message_ids"])
    if member_id is None or turn["run_status"] not in LIVE_STATUSES:
        return
    if status == TurnStatus.COMPLETED:
        if attempt or turn["failed_wakes"]:
            mailboxes.reset(write, run_id, [member_id])
        return
    if status == TurnStatus.FAILED:
        await tasks.release(write, run_id, member_id)
    if attempt and turn["failed_wakes"] is not None:
        mailboxes.back_off(write, run_id, member_id, turn["session_id"], turn["failed_wakes"] + 1)
    elif (
        status == TurnStatus.FAILED
        and await reminders.after_failed_turn(write, run_id, member_id)
        and attempt
    ):
        # The wake acknowledged its mail, so its mailbox and the count of failures are gone. The reminder's new
        # mailbox takes that count over, or a member that always does this would be woken for ever.
        mailboxes.back_off(write, run_id, member_id, turn["session_id"], attempt)
