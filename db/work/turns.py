"""Turns: finding, queueing, starting, renewing and finishing them."""

from sqlalchemy import and_, delete, exists, func, insert, select, update
from sqlalchemy.dialects.postgresql import array

from .. import json_text, records, tables, visibility
from ..access import authority
from ..engine import locks, retries
from ..engine.listings import Listing
from ..engine.lookups import by, lookup
from ..engine.statements import Call, Query, TextValue, statement
from ..engine.vectors import change
from ..engine.writes import Write, refusing
from ..enums import TurnOutcome, TurnStatus
from ..errors import Refusal, not_found
from ..ownership import runs, sessions
from ..rows import TurnRow
from ..tables import Expression, SelectQuery, deletions, mappings, turns
from ..times import Time
from . import turn_endings
from .turn_endings import ACTIVE, EndingTurn

_turn, _session, _mapping = turns.c, tables.sessions.c, mappings.c

# An imported Session may have had Turns in several Runs before it was assigned to one. Deleting that Run deletes
# the Session, and so must hide its Turns in the other Runs too. With IS TRUE this is no index condition, so the
# Session is looked up only while its Conversation has a deletion.
_own_run_id = select(_session.run_id).where(_session.session_id == _turn.session_id).correlate(turns)
_SESSION_VISIBLE = visibility.no_deletion(
    _turn.conversation_id, (deletions.c.run_id == _own_run_id.scalar_subquery()).is_(True)
)
VISIBLE = visibility.TURN & _SESSION_VISIBLE

BY_ID = by(TurnRow, select(*records.TURN).where(VISIBLE), _turn.session_id, _turn.turn_id)
OF_RUN = Listing("Run.turns", select(*records.TURN).where(_SESSION_VISIBLE), (_turn.position,), _turn.run_id)


def current(session_id: TextValue, *columns: Expression) -> SelectQuery:
    """A Session's RUNNING Turn, or else the QUEUED one that has waited longest."""
    # This is the order of the index active_turns_by_session, in which RUNNING comes first by its spelling.
    query = select(*columns).where(_turn.session_id == session_id, ACTIVE).correlate_except(turns)
    return query.order_by(_turn.status.desc(), _turn.position).limit(1)


@lookup(TurnRow)
def current_of_session(session_id: str) -> SelectQuery:
    return current(session_id, *records.TURN).where(visibility.TURN)


def lease_end(now: Time, seconds: int | Expression | None) -> Expression:
    return now + func.make_interval(0, 0, 0, 0, 0, 0, seconds)


def _named(session_id: str, turn_id: str) -> Expression:
    return and_(_turn.session_id == session_id, _turn.turn_id == turn_id)


class _RunToOpenIn(locks.LockedRun):
    known: bool
    mapped: bool
    # The Session's current Turn: its id and its Run's.
    rival: list[str]


class LockedTurn(locks.Locked, EndingTurn):
    pass


class _Known(TurnRow):
    input_hash: bytes | None
    finished_by_holder: bool
    visible: bool


@locks.on_run(_RunToOpenIn)
def _lock_run(run_id: str, session_id: str, turn_id: str) -> list[Expression]:
    mapped = exists().where(_mapping.run_id == run_id, _mapping.session_id == session_id, ~_mapping.replaced)
    return [
        exists().where(_named(session_id, turn_id)).correlate_except(turns).label("known"),
        mapped.correlate_except(mappings).label("mapped"),
        current(session_id, array([_turn.turn_id, _turn.run_id])).scalar_subquery().label("rival"),
    ]


def _turn_to_lock(session_id: str, turn_id: str) -> SelectQuery:
    return turn_endings.ENDING.where(_named(session_id, turn_id), VISIBLE)


def _missing(session_id: str, turn_id: str) -> Refusal:
    return not_found(f"Turn of Session {session_id!r} named", turn_id, "turnId")


_lock_turn = locks.Lock(_turn_to_lock, LockedTurn, _missing)


@statement(_Known)
def _read(session_id: str, turn_id: str) -> Query:
    more = _turn.input_hash, _turn.finished_by_holder, visibility.TURN.label("visible")
    return select(*records.TURN, *more).where(_named(session_id, turn_id))


@change
def _purge(session_id: str, turn_id: str) -> Query:
    return delete(turns).where(_named(session_id, turn_id))


@statement(TurnRow)
def _queue(session_id: str, turn_id: str, run_id: str, conversation_id: str, created_at: Time) -> Query:
    return insert(turns).values(locals() | {"status": TurnStatus.QUEUED}).returning(*records.TURN)


def _started(now: Time, lease_seconds: int | None, input_hash: bytes) -> dict[str, object]:
    lease = {"lease_seconds": lease_seconds, "lease_expires_at": lease_end(now, lease_seconds)}
    return {"status": TurnStatus.RUNNING, "started_at": now, "input_hash": input_hash} | lease


@statement(TurnRow)
def _start_new(
    session_id: str,
    turn_id: str,
    run_id: str,
    conversation_id: str,
    now: Time,
    lease: int | None,
    input_hash: bytes,
) -> Query:
    new = insert(turns).values(
        session_id=session_id, turn_id=turn_id, run_id=run_id, conversation_id=conversation_id
    )
    return new.values(created_at=now, **_started(now, lease, input_hash)).returning(*records.TURN)


@statement(TurnRow)
def _start_queued(session_id: str, turn_id: str, now: Time, lease: int | None, input_hash: bytes) -> Query:
    started = update(turns).where(_named(session_id, turn_id)).values(_started(now, lease, input_hash))
    return started.returning(*records.TURN)


@statement(TurnRow)
def _renew(session_id: str, turn_id: str, now: Time) -> Query:
    renewed = update(turns).values(lease_expires_at=lease_end(now, _turn.lease_seconds))
    return renewed.where(_named(session_id, turn_id)).returning(*records.TURN)


async def queue(write: Write, run_id: str, session_id: str, turn_id: str) -> TurnRow:
    run, turn = await _find(write, run_id, session_id, turn_id)
    queued = _queue(session_id, turn_id, run_id, write.conversation_id, write.now)
    return turn or await _open(write, run, session_id, turn_id, TurnStatus.QUEUED, queued)


async def start(
    write: Write, run_id: str, session_id: str, turn_id: str, lease_seconds: int | None = None
) -> TurnRow:
    run, turn = await _find(write, run_id, session_id, turn_id)
    input_hash = json_text.fingerprint({"lease_seconds": lease_seconds})
    if turn is None:
        started = _start_new(
            session_id, turn_id, run_id, write.conversation_id, write.now, lease_seconds, input_hash
        )
    elif turn["status"] == TurnStatus.QUEUED:
        started = _start_queued(session_id, turn_id, write.now, lease_seconds, input_hash)
    else:
        if not (turn["finished_by_holder"] and turn["started_at"]):
            authority.require_running(turn_id, turn["status"])
        retries.is_replay(turn["input_hash"] or b"", input_hash, "turnId", turn_id)
        return turn
    return await _open(write, run, session_id, turn_id, TurnStatus.RUNNING, started)


async def _find(
    write: Write, run_id: str, session_id: str, turn_id: str
) -> tuple[_RunToOpenIn, _Known | None]:
    """Locks the Run. Returns it, and the Turn if that exists."""
    run = await write.lock(_lock_run(run_id, session_id, turn_id))
    turn = await write.maybe(_read(session_id, turn_id)) if run["known"] else None
    if turn is not None and not turn["visible"]:
        # A deleted Run's Turn gives up its id at once, whenever the purge comes.
        write.apply(_purge(session_id, turn_id))
        return run, None
    if turn is not None and turn["run_id"] != run_id:
        raise retries.conflict("turnId", turn_id, ownerRunId=turn["run_id"])
    return run, turn


async def _open(
    write: Write, run: _RunToOpenIn, session_id: str, turn_id: str, status: TurnStatus, opening: Call[TurnRow]
) -> TurnRow:
    runs.require_running(run)
    if not run["mapped"]:
        raise sessions.not_in_run(session_id, run["run_id"], "sessionId")
    turn_endings.announce(write, run["run_id"], session_id, turn_id, status)

    def busy() -> Refusal:
        return turn_endings.in_progress(session_id, *run["rival"])

    with refusing(one_running_turn_per_session=busy, active_turns_name_one_run=busy):
        return await write.one(opening)


async def heartbeat(write: Write, session_id: str, turn_id: str) -> TurnRow:
    turn = await write.lock(_lock_turn(session_id, turn_id))
    authority.require_running(turn_id, turn["status"])
    if turn["lease_expires_at"] is None:
        return turn
    # No Event: heartbeats would drown the log.
    write.changed = True
    return await write.one(_renew(session_id, turn_id, write.now))


async def finish(
    write: Write, session_id: str, turn_id: str, outcome: TurnOutcome, error: str | None = None
) -> TurnRow:
    turn, status = await write.lock(_lock_turn(session_id, turn_id)), TurnStatus(outcome)
    if turn["finished_by_holder"] and turn["status"] == status:
        return turn
    if (turn["status"], status) != (TurnStatus.QUEUED, TurnStatus.CANCELLED):
        authority.require_running(turn_id, turn["status"])
    await turn_endings.end(write, [turn], status, error, by_holder=True)
    ended = {"status": status, "error": error, "finished_at": write.now, "lease_expires_at": None}
    return records.updated(turn, ended)
