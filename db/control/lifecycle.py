"""A Run's state machine: STARTING → RUNNING ⇄ PAUSED, RUNNING → COMPLETED, and any live state → a bad end."""

from typing import Any

from sqlalchemy import func, update

from .. import records, tables
from ..engine import locks, retries
from ..engine.statements import NOW, RUN_ID, Row, Statement, param
from ..engine.writes import Write
from ..errors import Code, Refusal
from ..ownership import runs
from ..work import approvals, mailboxes, reminders, turn_intents, turns, views

_SET_STATUS = Statement(
    update(tables.runs)
    .where(tables.runs.c.run_id == RUN_ID)
    .values(
        updated_at=NOW,
        completed_at=param("completed_at", tables.Time),
        status=param("status"),
        paused_by=param("paused_by"),
        # An imported live Run may have these already.
        **{name: func.coalesce(param(name), tables.runs.c[name]) for name in ("summary", "end_reason")},
    )
    .returning(*records.RUN)
)
_ADVICE = {"STARTING": "Call startRun to run it.", "PAUSED": "Call resumeRun to run it."}


async def _lock(write: Write, run_id: str, action: str, request_id: str | None, **input: Any) -> Row:
    """The Run, or None if this request was applied before."""
    run = await locks.run(write, run_id)
    return None if await retries.is_repeat(write, request_id, run_id, action=action, **input) else run


def _must_move(run: Row, source: str, target: str) -> bool:
    """Whether there is something to do for a move that is allowed from `source` only."""
    if run is None or run["status"] == target:
        return False
    locks.require_live(run)
    if run["status"] != source:
        raise Refusal(
            Code.INVALID_TRANSITION,
            f"Run {run['run_id']!r} is {run['status']}, not {source}. {_ADVICE[run['status']]}",
            status=run["status"],
        )
    return True


async def _set_status(write: Write, run: Row, status: str, **fields: Any) -> Row:
    run_id = run["run_id"]
    write.emit(
        "RUN_STATUS_CHANGED", run_id, status=status, previous=run["status"], pausedBy=fields.get("paused_by")
    )
    unset = dict.fromkeys(("completed_at", "paused_by", "summary", "end_reason"))
    return await write.one(_SET_STATUS, run_id=run_id, status=status, **(unset | fields))


async def _cancel_queued_turns(write: Write, run_id: str) -> None:
    await turns.end(write, await write.all(turns.QUEUED_OF_RUN, run_id=run_id), "CANCELLED")


async def enter_running(write: Write, run: Row) -> Row:
    running = await _set_status(write, run, "RUNNING")
    await write.all(mailboxes.RELEASE, run_id=run["run_id"])
    if run["status"] == "PAUSED":
        await reminders.after_resume(write, run["run_id"])
    return running


async def enter_paused(write: Write, run: Row, cause: str) -> Row:
    paused = await _set_status(write, run, "PAUSED", paused_by=cause)
    await write.all(mailboxes.HOLD, run_id=run["run_id"])
    await _cancel_queued_turns(write, run["run_id"])
    return paused


async def start(write: Write, run_id: str, request_id: str | None = None) -> Row:
    run = await _lock(write, run_id, "start", request_id)
    if _must_move(run, "STARTING", "RUNNING"):
        return await enter_running(write, run)
    return await write.one(runs.READ, run_id=run_id)


async def resume(
    write: Write, run_id: str, request_id: str | None = None, if_paused_by: str | None = None
) -> Row:
    run = await _lock(write, run_id, "resume", request_id, if_paused_by=if_paused_by)
    if _must_move(run, "PAUSED", "RUNNING") and if_paused_by in (None, run["paused_by"]):
        return await enter_running(write, run)
    return await write.one(runs.READ, run_id=run_id)


async def pause(write: Write, run_id: str, request_id: str | None = None) -> Row:
    run = await _lock(write, run_id, "pause", request_id)
    cause = "COORDINATOR" if write.actor.role == "coordinator" else "USER"
    # A user's Stop takes over any other pause, or whoever made that one would go on to lift it.
    takes_over = run and run["status"] == "PAUSED" and run["paused_by"] != cause == "USER"
    if takes_over or _must_move(run, "RUNNING", "PAUSED"):
        return await enter_paused(write, run, cause)
    return await write.one(runs.READ, run_id=run_id)


async def complete(write: Write, run_id: str, summary: str | None = None, turn_id: str | None = None) -> Row:
    run = await locks.run(write, run_id)
    if not _must_move(run, "RUNNING", "COMPLETED"):
        return await write.one(runs.READ, run_id=run_id)
    if turn_id is not None:
        turn = await turn_intents.finish(write, write.conversation_id, turn_id, "COMPLETED")
        if turn["run_id"] != run_id:
            raise locks.foreign_turn(turn_id, turn["run_id"])
    if blockers := views.blockers(await write.one(views.READ, run_id=run_id)):
        raise Refusal(
            Code.RUN_NOT_FINAL,
            f"Run {run_id!r} cannot complete yet: {', '.join(blockers)}. Settle them, or cancel the Run.",
            blockers=blockers,
        )
    # With no blocker there is no queued Turn, pending approval or mailbox to clear.
    return await _set_status(write, run, "COMPLETED", completed_at=write.now, summary=summary)


async def end(write: Write, status: str, run_id: str, reason: str | None = None) -> Row:
    """FAILED, CANCELLED or ABANDONED."""
    run = await locks.run(write, run_id)
    if run["status"] == status:
        return await write.one(runs.READ, run_id=run_id)
    locks.require_live(run)
    ended = await _set_status(write, run, status, completed_at=write.now, end_reason=reason)
    await _cancel_queued_turns(write, run_id)
    await approvals.withdraw(write, run_id)
    await write.all(mailboxes.CLOSE, run_id=run_id)
    return ended
