"""Turns: finding, queueing, starting, renewing and finishing them."""

from sqlalchemy import and_, case, delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import array, insert

from .. import indexes, json_text, records, tables, times, visibility
from .. import metadata as metadata_patches
from ..access import authority
from ..engine import locks, retries
from ..engine.listings import Listing
from ..engine.lookups import by, lookup
from ..engine.statements import Call, Query, sql, statement
from ..engine.vectors import change
from ..engine.writes import Write, refusing
from ..enums import PauseCause, Role, SessionRole, StopReason, TurnOutcome, TurnStatus
from ..errors import Refusal, invalid, not_found
from ..json_text import JsonObject
from ..ownership import active_turns, lineage, runs, sessions
from ..rows import Row, TurnRow
from ..tables import Expression, SelectQuery, mappings, messages, turns
from ..times import Time
from . import mailboxes, turn_endings
from .turn_endings import Ending, EndingTurn

MAX_WAKE_MESSAGES = 128
# For a Turn that is opened by a worker token or a Turn token, which must never be without a lease.
DEFAULT_LEASE_SECONDS = 300

_turn, _session, _mapping, _run = turns.c, tables.sessions.c, mappings.c, tables.runs.c

# An imported Session may have had Turns in several Runs before it was assigned to one. Deleting that Run deletes
# the Session, and so must hide its Turns in the other Runs too.
_own_run_id = select(_session.run_id).where(_session.session_id == _turn.session_id).correlate(turns)
_SESSION_VISIBLE = visibility.not_deleted(_own_run_id.scalar_subquery())
VISIBLE = visibility.TURN & _SESSION_VISIBLE

BY_ID = by(
    TurnRow, select(*records.TURN).where(VISIBLE), _turn.session_id, _turn.turn_id, home="conversation_id"
)
OF_RUN = Listing(
    "Run.turns",
    select(*records.TURN).where(_SESSION_VISIBLE),
    (_turn.position,),
    (indexes.TURNS_IN_ORDER,),
    _turn.run_id,
)
OF_SESSION = Listing(
    "Session.turns",
    select(*records.TURN).where(visibility.TURN),
    (_turn.position,),
    (indexes.SESSION_TURNS_IN_ORDER,),
    _turn.session_id,
)


@lookup(TurnRow)
def current_of_session(session_id: str) -> SelectQuery:
    return active_turns.current(session_id, *records.TURN).where(visibility.TURN)


@lookup(TurnRow)
def of_event(session_id: str | None, turn_id: str | None, run_id: str | None) -> SelectQuery:
    """The Run tells it from a later Turn that took the id of a deleted one."""
    return select(*records.TURN).where(
        _named(session_id, turn_id), _turn.run_id.is_not_distinct_from(run_id), VISIBLE
    )


@lookup(Row)
def stop_reason(run_id: str) -> SelectQuery:
    """For an active Turn of this Run."""
    ended, stopped = (
        _run.completed_at.is_not(None),
        _run.paused_by.in_((PauseCause.USER, PauseCause.COORDINATOR)),
    )
    reason = case((ended, StopReason.RUN_ENDED), (stopped, StopReason.RUN_PAUSED))
    return select(reason.label("value")).where(_run.run_id == run_id)


def _named(session_id: str | None, turn_id: str | None) -> Expression:
    return and_(_turn.session_id == session_id, _turn.turn_id == turn_id)


class _RunToOpenIn(locks.LockedRun):
    known: bool
    # Null unless the Session is a current one of the Run.
    role: SessionRole | None
    # The Session's current Turn: its id and its Run's.
    rival: list[str]


class _LockedTurn(locks.Locked, EndingTurn):
    pass


class _TurnToFinish(_LockedTurn):
    unread_ids: list[str]


class _Known(TurnRow):
    input_hash: bytes | None
    finished_by_holder: bool
    visible: bool


class _Metadata(Row):
    metadata: str


@locks.on_run(_RunToOpenIn)
def _lock_run(run_id: str, session_id: str, turn_id: str) -> list[Expression]:
    role = select(_mapping.role).where(
        _mapping.run_id == run_id, _mapping.session_id == session_id, ~_mapping.replaced
    )
    return [
        exists().where(_named(session_id, turn_id)).correlate_except(turns).label("known"),
        role.correlate_except(mappings).scalar_subquery().label("role"),
        active_turns.current(session_id, array([_turn.turn_id, _turn.run_id]))
        .scalar_subquery()
        .label("rival"),
    ]


def _turn_to_renew(session_id: str, turn_id: str) -> SelectQuery:
    return turn_endings.ENDING.where(_named(session_id, turn_id), VISIBLE)


def _turn_to_finish(session_id: str, turn_id: str) -> SelectQuery:
    oldest = mailboxes.unread(_turn.run_id, turn_endings.MAPPING.c.member_id, messages.c.message_id)
    unread_ids = func.array(oldest.limit(MAX_WAKE_MESSAGES + 1).scalar_subquery()).label("unread_ids")
    return _turn_to_renew(session_id, turn_id).add_columns(unread_ids)


def missing(session_id: str, turn_id: str, *_: object) -> Refusal:
    return not_found(f"Turn of Session {session_id!r} named", turn_id, "turnId")


_lock_to_renew = locks.Lock(_turn_to_renew, _LockedTurn, missing)
_lock_to_finish = locks.Lock(_turn_to_finish, _TurnToFinish, missing)
_METADATA = by(_Metadata, select(_turn.metadata), _turn.session_id, _turn.turn_id)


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


@statement(TurnRow)
def _start(
    session_id: str,
    turn_id: str,
    run_id: str,
    conversation_id: str,
    started_at: Time,
    lease_seconds: int | None,
    holder_role: Role,
    metadata: str,
    input_hash: bytes,
) -> Query:
    """A new Turn, or the QUEUED one with its id."""
    started = locals() | {
        "status": TurnStatus.RUNNING,
        "lease_expires_at": sql(started_at) + times.seconds(lease_seconds),
    }
    new = insert(turns).values(started | {"created_at": started_at})
    kept = ("session_id", "turn_id", "run_id", "conversation_id")
    changes = {name: new.excluded[name] for name in started.keys() - kept}
    return new.on_conflict_do_update(index_elements=kept[:2], set_=changes).returning(*records.TURN)


@change
def _renew(session_id: str, turn_id: str, lease_expires_at: Time) -> Query:
    return update(turns).where(_named(session_id, turn_id)).values(lease_expires_at=lease_expires_at)


def _is_confined(write: Write) -> bool:
    return write.actor.role == Role.WORKER or write.actor.turn is not None


async def queue(write: Write, run_id: str, session_id: str, turn_id: str) -> TurnRow:
    run, turn = await _find(write, run_id, session_id, turn_id)
    queued = _queue(session_id, turn_id, run_id, write.conversation_id, write.now)
    return turn or await _open(write, run, session_id, turn_id, TurnStatus.QUEUED, queued)


async def start(
    write: Write,
    run_id: str,
    session_id: str,
    turn_id: str,
    lease_seconds: int | None = None,
    metadata: JsonObject | None = None,
) -> TurnRow:
    run, turn = await _find(write, run_id, session_id, turn_id)
    input_hash = json_text.fingerprint({"lease_seconds": lease_seconds, "metadata": metadata})
    if turn is not None and turn["status"] != TurnStatus.QUEUED:
        if not (turn["finished_by_holder"] and turn["started_at"]):
            authority.require_running(turn_id, turn["status"])
        retries.is_replay(turn["input_hash"] or b"", input_hash, "turnId", turn_id)
        return turn
    lease_seconds = lease_seconds or (DEFAULT_LEASE_SECONDS if _is_confined(write) else None)
    holding = write.now, lease_seconds, write.actor.role, json_text.dumps(metadata), input_hash
    started = _start(session_id, turn_id, run_id, write.conversation_id, *holding)
    return await _open(write, run, session_id, turn_id, TurnStatus.RUNNING, started)


async def _find(
    write: Write, run_id: str, session_id: str, turn_id: str
) -> tuple[_RunToOpenIn, _Known | None]:
    """Locks the Run. Returns it, and the Turn if that exists."""
    run = await write.lock(_lock_run(run_id, session_id, turn_id))
    turn = await write.maybe(_read(session_id, turn_id)) if run["known"] else None
    if turn is None or (turn["conversation_id"] != write.conversation_id and write.actor.scope is not None):
        # Another Conversation's Session is not one of this Run's, which is all that such a token is told.
        return run, None
    if not turn["visible"]:
        # A deleted Run's Turn gives up its id at once, whenever the purge comes.
        write.apply(_purge(session_id, turn_id))
        return run, None
    if turn["run_id"] != run_id:
        raise retries.conflict("turnId", turn_id, ownerRunId=turn["run_id"])
    return run, turn


async def _open(
    write: Write, run: _RunToOpenIn, session_id: str, turn_id: str, status: TurnStatus, opening: Call[TurnRow]
) -> TurnRow:
    run_id = run["run_id"]
    worker = await authority.of_worker(write, run_id)
    line = (
        await write.maybe(lineage.of_session(run_id, session_id))
        if run["role"] == SessionRole.SUBAGENT
        else None
    )
    if worker:
        worker.require_own(line, "sessionId", or_itself=False)
    runs.require_running(run)
    if run["role"] is None or (line and line["replaced"]):
        raise sessions.not_in_run(session_id, run_id, "sessionId")
    turn_endings.announce(write, run_id, session_id, turn_id, status)

    def busy() -> Refusal:
        return turn_endings.in_progress(session_id, *run["rival"])

    with refusing(one_running_turn_per_session=busy, active_turns_name_one_run=busy):
        return await write.one(opening)


async def heartbeat(write: Write, session_id: str, turn_id: str) -> TurnRow:
    turn = await write.lock(_lock_to_renew(session_id, turn_id))
    await authority.require_may_hold(write, turn, turn["role"])
    await authority.require_may_change(write, turn)
    authority.require_running(turn_id, turn["status"])
    # Code that is not trusted must not keep an ended Run's Turn going, which would keep the Run from being deleted.
    if turn["lease_seconds"] is None or (
        _is_confined(write) and turn["run_id"] != write.conversation.live_run_id
    ):
        return turn
    # No Event: heartbeats would drown the log.
    write.changed = True
    lease_expires_at = write.now + turn["lease_seconds"] * times.SECOND
    write.apply(_renew(session_id, turn_id, lease_expires_at))
    return records.updated(turn, {"lease_expires_at": lease_expires_at})


async def finish(
    write: Write,
    session_id: str,
    turn_id: str,
    outcome: TurnOutcome,
    error: str | None = None,
    retry_after_seconds: int | None = None,
    metadata_patch: JsonObject | None = None,
) -> TurnRow:
    turn, status = await write.lock(_lock_to_finish(session_id, turn_id)), TurnStatus(outcome)
    await authority.require_may_hold(write, turn, turn["role"])
    if retry_after_seconds is not None and (turn["attempt"] is None or status == TurnStatus.COMPLETED):
        raise invalid("retryAfterSeconds", "is only for a wake that is FAILED or CANCELLED")
    if turn["finished_by_holder"] and turn["status"] == status:
        return turn
    await authority.require_may_change(write, turn)
    if (turn["status"], status) != (TurnStatus.QUEUED, TurnStatus.CANCELLED):
        authority.require_running(turn_id, turn["status"])
    ended: dict[str, object] = {
        "status": status,
        "error": error,
        "finished_at": write.now,
        "lease_expires_at": None,
    }
    metadata = None
    if metadata_patch:
        stored = await write.one(_METADATA(session_id, turn_id))
        ended["metadata"] = metadata = metadata_patches.patched(stored["metadata"], metadata_patch)
    ending = Ending(status, error, True, retry_after_seconds, metadata)
    if status == TurnStatus.COMPLETED:
        await turn_endings.complete(write, turn, ending, turn["unread_ids"])
    else:
        await turn_endings.abort(write, [turn], ending)
    return records.updated(turn, ended)
