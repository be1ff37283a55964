"""A Run's state machine: STARTING → RUNNING ⇄ PAUSED, RUNNING → COMPLETED, and any live state → a bad end."""

from sqlalchemy import func, update

from .. import records, tables
from ..access import authority
from ..engine import locks, retries
from ..engine.statements import Query, statement
from ..engine.writes import Write
from ..enums import LIVE_STATUSES, EventKind, PauseCause, Role, RunStatus, TurnOutcome, TurnStatus
from ..errors import Code, Refusal
from ..ownership import runs
from ..rows import RunRow
from ..times import Time
from ..work import mailboxes, pending_approvals, reminders, turn_endings, turns, views

_run = tables.runs.c
_ADVICE = {RunStatus.STARTING: "Call startRun to run it.", RunStatus.PAUSED: "Call resumeRun to run it."}


@statement(RunRow)
def _update(
    run_id: str,
    status: RunStatus,
    now: Time,
    completed_at: Time | None,
    paused_by: PauseCause | None,
    summary: str | None,
    reason: str | None,
) -> Query:
    return (
        update(tables.runs)
        .where(_run.run_id == run_id)
        .values(status=status, updated_at=now, completed_at=completed_at, paused_by=paused_by)
        # An imported live Run may have these already.
        .values(
            summary=func.coalesce(summary, _run.summary), end_reason=func.coalesce(reason, _run.end_reason)
        )
        .returning(*records.RUN)
    )


def _must_move(run: RunRow, source: RunStatus, target: RunStatus) -> bool:
    """Whether there is something to do for a move that is allowed from `source` only."""
    if (status := run["status"]) == target:
        return False
    runs.require_live(run)
    if status != source:
        message = f"Run {run['run_id']!r} is {status}, not {source}. {_ADVICE[status]}"
        raise Refusal(Code.INVALID_TRANSITION, message, status=status)
    return True


async def _set_status(
    write: Write,
    run: RunRow,
    status: RunStatus,
    paused_by: PauseCause | None = None,
    summary: str | None = None,
    reason: str | None = None,
) -> RunRow:
    run_id, completed_at = run["run_id"], None if status in LIVE_STATUSES else write.now
    details = {"status": status, "previous": run["status"], "pausedBy": paused_by}
    write.emit(EventKind.RUN_STATUS_CHANGED, run_id, details=details)
    return await write.one(_update(run_id, status, write.now, completed_at, paused_by, summary, reason))


async def _cancel_queued_turns(write: Write, run_id: str) -> None:
    active = await write.all(turn_endings.active_of_run(write.conversation_id, run_id))
    queued = [turn for turn in active if turn["status"] == TurnStatus.QUEUED]
    await turn_endings.end(write, queued, TurnStatus.CANCELLED)


async def enter_running(write: Write, run: RunRow) -> RunRow:
    write.apply(mailboxes.release_all(run["run_id"], write.now))
    running = await _set_status(write, run, RunStatus.RUNNING)
    if run["status"] == RunStatus.PAUSED:
        await reminders.after_resume(write, run["run_id"])
    return running


async def enter_paused(write: Write, run: RunRow, cause: PauseCause) -> RunRow:
    write.apply(mailboxes.hold_all(run["run_id"]))
    paused = await _set_status(write, run, RunStatus.PAUSED, cause)
    await _cancel_queued_turns(write, run["run_id"])
    return paused


async def start(write: Write, run_id: str, request_id: str | None = None) -> RunRow:
    run = await write.lock(locks.run(run_id))
    is_new = not await retries.is_repeat(write, request_id, {"action": "start"}, run_id)
    if is_new and _must_move(run, RunStatus.STARTING, RunStatus.RUNNING):
        return await enter_running(write, run)
    return await write.one(runs.read(run_id))


async def resume(
    write: Write, run_id: str, request_id: str | None = None, if_paused_by: PauseCause | None = None
) -> RunRow:
    run = await write.lock(locks.run(run_id))
    is_new = not await retries.is_repeat(
        write, request_id, {"action": "resume", "if_paused_by": if_paused_by}, run_id
    )
    if (
        is_new
        and _must_move(run, RunStatus.PAUSED, RunStatus.RUNNING)
        and if_paused_by in (None, run["paused_by"])
    ):
        return await enter_running(write, run)
    return await write.one(runs.read(run_id))


async def pause(write: Write, run_id: str, request_id: str | None = None) -> RunRow:
    run = await write.lock(locks.run(run_id))
    is_new = not await retries.is_repeat(write, request_id, {"action": "pause"}, run_id)
    cause = PauseCause.COORDINATOR if write.actor.role == Role.COORDINATOR else PauseCause.USER
    # A user's Stop takes over any other pause, or whoever made that one would go on to lift it.
    takes_over = run["status"] == RunStatus.PAUSED and run["paused_by"] != cause == PauseCause.USER
    if is_new and (takes_over or _must_move(run, RunStatus.RUNNING, RunStatus.PAUSED)):
        return await enter_paused(write, run, cause)
    return await write.one(runs.read(run_id))


async def complete(
    write: Write, run_id: str, summary: str | None = None, turn_id: str | None = None
) -> RunRow:
    run = await write.lock(locks.run(run_id))
    if not _must_move(run, RunStatus.RUNNING, RunStatus.COMPLETED):
        return await write.one(runs.read(run_id))
    if turn_id is not None:
        turn = await turns.finish(write, write.conversation_id, turn_id, TurnOutcome.COMPLETED)
        if turn["run_id"] != run_id:
            raise authority.foreign_turn(turn_id, turn["run_id"])
    if blockers := views.blockers(await write.one(views.OF_RUN(run_id))):
        message = (
            f"Run {run_id!r} cannot complete yet: {', '.join(blockers)}. Settle them, or cancel the Run."
        )
        raise Refusal(Code.RUN_NOT_FINAL, message, blockers=blockers)
    # With no blocker there is no queued Turn, pending approval or mailbox to clear.
    return await _set_status(write, run, RunStatus.COMPLETED, summary=summary)


async def end(status: RunStatus, write: Write, run_id: str, reason: str | None = None) -> RunRow:
    """FAILED, CANCELLED or ABANDONED."""
    run = await write.lock(locks.run(run_id))
    if run["status"] == status:
        return await write.one(runs.read(run_id))
    runs.require_live(run)
    write.apply(mailboxes.close_all(run_id))
    ended = await _set_status(write, run, status, reason=reason)
    await _cancel_queued_turns(write, run_id)
    await pending_approvals.withdraw(write, run_id)
    return ended
