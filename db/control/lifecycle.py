"""A Run's state machine: STARTING → RUNNING ⇄ PAUSED, RUNNING → COMPLETED, and any live state → a bad end."""

from sqlalchemy import func, update

from .. import metadata, records, tables
from ..access import authority
from ..engine import locks, retries
from ..engine.statements import Query, statement
from ..engine.vectors import change
from ..engine.writes import Write
from ..enums import LIVE_STATUSES, EventKind, NoticeKind, PauseCause, Role, RunStatus, TurnOutcome, TurnStatus
from ..errors import Code, Refusal, forbidden
from ..json_text import JsonObject
from ..ownership import members, runs
from ..rows import RunRow
from ..tables import Expression
from ..times import Time
from ..work import mailboxes, pending_approvals, reminders, turn_endings, turns, views
from ..work.turn_endings import Ending, EndingTurn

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


@change
def _interrupt(session_id: str, turn_id: str) -> Query:
    turn = tables.turns.c
    return (
        update(tables.turns)
        .where(turn.session_id == session_id, turn.turn_id == turn_id)
        .values(interrupted=True)
    )


@change
def _set_metadata(run_id: str, metadata: str) -> Query:
    return update(tables.runs).where(_run.run_id == run_id).values(metadata=metadata)


class _WithMetadata(locks.LockedRun):
    metadata: str


@locks.on_run(_WithMetadata)
def _lock_with_metadata(run_id: str) -> list[Expression]:
    return [_run.metadata]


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
    if completed_at is not None:
        write.conversation.live_run_id = None
    return await write.one(_update(run_id, status, write.now, completed_at, paused_by, summary, reason))


async def _stop_turns(write: Write, run_id: str) -> list[EndingTurn]:
    """Cancel the Run's QUEUED Turns. Returns the RUNNING ones, which go on."""
    active = await write.all(turn_endings.active_of_run(write.conversation_id, run_id))
    queued = [turn for turn in active if turn["status"] == TurnStatus.QUEUED]
    await turn_endings.abort(write, queued, Ending(TurnStatus.CANCELLED))
    return [turn for turn in active if turn["status"] == TurnStatus.RUNNING]


async def enter_running(write: Write, run: RunRow) -> RunRow:
    run_id, state = run["run_id"], write.conversation
    state.wakes_in_a_row, state.may_wake = 0, True
    write.apply(mailboxes.release_all(run_id, write.now))
    running = await _set_status(write, run, RunStatus.RUNNING)
    if run["status"] == RunStatus.PAUSED:
        await reminders.send(write, run_id, NoticeKind.RUN_RESUMED, (await write.one(members.ids(run_id)))[0])
    return running


async def enter_paused(write: Write, run: RunRow, cause: PauseCause) -> RunRow:
    write.apply(mailboxes.hold_all(run["run_id"]))
    paused = await _set_status(write, run, RunStatus.PAUSED, cause)
    wakes = [turn for turn in await _stop_turns(write, run["run_id"]) if turn["attempt"]]
    write.apply(*(_interrupt(wake["session_id"], wake["turn_id"]) for wake in wakes))
    return paused


def may_resume(write: Write, run: RunRow) -> bool:
    """Only a person lifts a person's Stop, and agents cannot renew the budget that is there to stop them."""
    if run["paused_by"] == PauseCause.USER:
        return write.actor.role in (Role.USER, Role.ADMIN)
    return run["paused_by"] != PauseCause.BUDGET or write.as_turn is None


async def _is_new(write: Write, run_id: str, request_id: str | None, input: JsonObject) -> bool:
    if await retries.is_repeat(write, request_id, input, run_id):
        return False
    await authority.require_root(write, run_id)
    return True


async def start(write: Write, run_id: str, request_id: str | None = None) -> RunRow:
    run = await write.lock(locks.run(run_id))
    is_new = await _is_new(write, run_id, request_id, {"action": "start"})
    if is_new and _must_move(run, RunStatus.STARTING, RunStatus.RUNNING):
        return await enter_running(write, run)
    return await write.one(runs.read(run_id))


async def resume(
    write: Write, run_id: str, request_id: str | None = None, if_paused_by: PauseCause | None = None
) -> RunRow:
    run = await write.lock(locks.run(run_id))
    is_new = await _is_new(write, run_id, request_id, {"action": "resume", "if_paused_by": if_paused_by})
    cause = run["paused_by"]
    if not (
        is_new and _must_move(run, RunStatus.PAUSED, RunStatus.RUNNING) and if_paused_by in (None, cause)
    ):
        return await write.one(runs.read(run_id))
    if may_resume(write, run):
        return await enter_running(write, run)
    if cause == PauseCause.USER:
        message = (
            "A user has stopped this Run, and only a user or admin token can resume it. Wait for the user."
        )
        raise forbidden("runId", message, pausedBy=cause)
    raise forbidden(
        "asTurn",
        "The Run has used up its wake budget, which no Turn can renew. Ask the user.",
        pausedBy=cause,
    )


async def pause(write: Write, run_id: str, request_id: str | None = None) -> RunRow:
    run = await write.lock(locks.run(run_id))
    is_new = await _is_new(write, run_id, request_id, {"action": "pause"})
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
    if run["status"] == RunStatus.COMPLETED:
        return await write.one(runs.read(run_id))
    await authority.require_root(write, run_id)
    _must_move(run, RunStatus.RUNNING, RunStatus.COMPLETED)
    if turn_id is not None:
        turn = await turns.finish(write, write.conversation_id, turn_id, TurnOutcome.COMPLETED)
        if turn["run_id"] != run_id:
            raise authority.foreign_turn(turn_id, turn["run_id"])
    view = await write.one(views.COUNTS(run_id))
    if blockers := views.blockers(view):
        message = (
            f"Run {run_id!r} cannot complete yet: {', '.join(blockers)}. Settle them, or cancel the Run."
        )
        raise Refusal(Code.RUN_NOT_FINAL, message, blockers=blockers)
    # With no blocker there is no queued Turn or pending approval to cancel, and no mail that matters.
    if view["unread_messages"]:
        await mailboxes.take_out(write, run_id, dict(await write.all(mailboxes.all_unread(run_id))))
    return await _set_status(write, run, RunStatus.COMPLETED, summary=summary)


async def end(status: RunStatus, write: Write, run_id: str, reason: str | None = None) -> RunRow:
    """FAILED, CANCELLED or ABANDONED."""
    run = await write.lock(locks.run(run_id))
    if run["status"] == status:
        return await write.one(runs.read(run_id))
    await authority.require_root(write, run_id)
    runs.require_live(run)
    write.apply(mailboxes.close_all(run_id))
    ended = await _set_status(write, run, status, reason=reason)
    await _stop_turns(write, run_id)
    await pending_approvals.withdraw(write, pending_approvals.of_run(run_id))
    return ended


async def edit(
    write: Write, run_id: str, metadata_patch: JsonObject, request_id: str | None = None
) -> RunRow:
    """A Run's cost is often known only after its end, so this works on an ended Run too."""
    run = await write.lock(_lock_with_metadata(run_id))
    if await _is_new(write, run_id, request_id, {"action": "update", "metadata_patch": metadata_patch}):
        patched = metadata.patched(run["metadata"], metadata_patch)
        if patched != run["metadata"]:
            write.apply(_set_metadata(run_id, patched))
            write.emit(EventKind.RUN_UPDATED, run_id, details={"fields": ["metadata"]})
    return await write.one(runs.read(run_id))
