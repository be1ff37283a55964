"""Queueing, starting, renewing and finishing a Turn."""

from typing import Any

from sqlalchemy import Integer, and_, delete, exists, func, insert, select, update
from sqlalchemy.dialects.postgresql import array

from .. import json_text, records, tables
from ..engine import locks, retries
from ..engine.retries import INPUT_HASH
from ..engine.statements import CONVERSATION_ID, NOW, RUN_ID, SESSION_ID, Expression, Row, Statement, param
from ..engine.writes import Write, locking, refusing
from ..errors import Refusal, not_found
from ..ownership import sessions
from ..tables import mappings
from . import turns

_t = tables.turns.c
_THIS = and_(_t.session_id == SESSION_ID, _t.turn_id == param("turn_id"))
LEASE_SECONDS = param("lease_seconds", Integer)


def lease_end(seconds: Expression) -> Expression:
    return NOW + func.make_interval(0, 0, 0, 0, 0, 0, seconds)


_LOCK_RUN = locks.run_with(
    exists().where(_THIS).label("known"),
    exists()
    .where(mappings.c.run_id == RUN_ID, mappings.c.session_id == SESSION_ID, ~mappings.c.replaced)
    .label("mapped"),
    select(array([_t.session_id, _t.turn_id, _t.run_id]))
    .where(_t.session_id == SESSION_ID, turns.ACTIVE)
    .order_by(_t.status.desc(), _t.position)
    .limit(1)
    .scalar_subquery()
    .label("rival"),
)
_LOCK_TURN = locking(turns.IN_CONTEXT.where(_THIS, turns.VISIBLE), _t.conversation_id)
_READ = Statement(
    select(*records.TURN, _t.input_hash, _t.finished_by_holder, records.TURN_VISIBLE.label("visible")).where(
        _THIS
    )
)
_PURGE = Statement(delete(tables.turns).where(_THIS))
_STARTED = {
    "status": "RUNNING",
    "started_at": NOW,
    "lease_seconds": LEASE_SECONDS,
    "lease_expires_at": lease_end(LEASE_SECONDS),
    "input_hash": INPUT_HASH,
}
_insert = insert(tables.turns).returning(*records.TURN)
_insert = _insert.values(
    session_id=SESSION_ID,
    turn_id=param("turn_id"),
    run_id=RUN_ID,
    conversation_id=CONVERSATION_ID,
    created_at=NOW,
)
_QUEUE = Statement(_insert.values(status="QUEUED"))
_START = Statement(_insert.values(**_STARTED))
_TAKE_OVER = Statement(update(tables.turns).where(_THIS).values(**_STARTED).returning(*records.TURN))
_RENEW = Statement(
    update(tables.turns)
    .where(_THIS)
    .values(lease_expires_at=lease_end(_t.lease_seconds))
    .returning(*records.TURN)
)


async def queue(write: Write, **ids: str) -> Row:
    run, turn = await _lock_run(write, ids)
    return turn or await _open(write, run, _QUEUE, "QUEUED", ids)


async def start(write: Write, lease_seconds: int | None = None, **ids: str) -> Row:
    run, turn = await _lock_run(write, ids)
    lease = {"lease_seconds": lease_seconds, "input_hash": json_text.fingerprint(lease_seconds=lease_seconds)}
    if turn is None or turn["status"] == "QUEUED":
        return await _open(write, run, _START if turn is None else _TAKE_OVER, "RUNNING", ids | lease)
    if not (turn["finished_by_holder"] and turn["started_at"]):
        locks.require_turn_running(ids["turn_id"], turn["status"])
    retries.is_replay(turn["input_hash"] or b"", lease["input_hash"], "turnId", ids["turn_id"])
    return turn


async def _lock_run(write: Write, ids: dict[str, Any]) -> tuple[Row, Row]:
    """The Run, and the Turn if it exists."""
    run = await locks.run(write, statement=_LOCK_RUN, **ids)
    turn = await write.one(_READ, **ids) if run["known"] else None
    if turn is not None and not turn["visible"]:
        # A deleted Run's Turn gives up its id at once, whenever the purge comes.
        await write.all(_PURGE, **ids)
        return run, None
    if turn is not None and turn["run_id"] != run["run_id"]:
        raise retries.conflict("turnId", ids["turn_id"], ownerRunId=turn["run_id"])
    return run, turn


async def _open(write: Write, run: Row, statement: Statement, status: str, values: dict[str, Any]) -> Row:
    locks.require_running(run)
    if not run["mapped"]:
        raise sessions.not_in_run(values["session_id"], run["run_id"], "sessionId")
    turns.announce(write, run["run_id"], values["session_id"], values["turn_id"], status)

    def busy() -> Refusal:
        return turns.in_progress(*run["rival"])

    with refusing(one_running_turn_per_session=busy, active_turns_name_one_run=busy):
        return await write.one(statement, **values)


async def lock(write: Write, session_id: str, turn_id: str) -> Row:
    turn = await write.lock(_LOCK_TURN, session_id=session_id, turn_id=turn_id)
    if turn is None:
        raise not_found(f"Turn of Session {session_id!r} named", turn_id, "turnId")
    return turn


async def heartbeat(write: Write, session_id: str, turn_id: str) -> Row:
    turn = await lock(write, session_id, turn_id)
    locks.require_turn_running(turn_id, turn["status"])
    if turn["lease_expires_at"] is None:
        return turn
    # No Event: heartbeats would drown the log.
    write.changed = True
    return await write.one(_RENEW, session_id=session_id, turn_id=turn_id)


async def finish(write: Write, session_id: str, turn_id: str, outcome: str, error: str | None = None) -> Row:
    turn = await lock(write, session_id, turn_id)
    if turn["finished_by_holder"] and turn["status"] == outcome:
        return turn
    if (turn["status"], outcome) != ("QUEUED", "CANCELLED"):
        locks.require_turn_running(turn_id, turn["status"])
    (ended,) = await turns.end(write, [turn], outcome, error, by_holder=True)
    return ended
