"""Settling an unmapped legacy Session: assign it to a Run, or delete it."""

from sqlalchemy import any_, cast, delete, func, select, update
from sqlalchemy.dialects.postgresql import JSONB

from .. import records, tables
from ..engine import locks
from ..engine.statements import CONVERSATION_ID, RUN_ID, SESSION_ID, Row, Statement, param
from ..engine.writes import Write, refusing
from ..errors import not_found
from ..ownership import anomalies, members, runs, sessions
from ..tables import mappings
from ..work import turns
from . import deletion, purge

# The key in an unmapped Session's `metadata.legacy` that lists the Runs which its legacy Turns named.
EVIDENCE = "turnRunIds"

_s = tables.sessions.c
_THIS = _s.session_id == SESSION_ID
_LOCK_RUN = locks.run_with(members.ROSTER)
_FIND = Statement(select(_s.conversation_id).where(_THIS))
# An orphan has no Conversation whose lock could cover it.
_LOCK_SESSION = Statement(
    select(*records.SESSION, _s.conversation_id, _s.run_id, records.SESSION_VISIBLE.label("visible"))
    .where(_THIS)
    .with_for_update(of=tables.sessions)
)
_MEMBER_ID = Statement(
    select(mappings.c.member_id).where(mappings.c.run_id == RUN_ID, mappings.c.session_id == SESSION_ID)
)
_ASSIGN = Statement(
    update(tables.sessions)
    .where(_THIS)
    .values(conversation_id=CONVERSATION_ID, run_id=RUN_ID, role=param("role"), ambiguous=False)
    .returning(*records.SESSION)
    .add_cte(sessions.INSERT_MAPPINGS.cte("mapped"))
)
_DELETE_TURNS = Statement(delete(tables.turns).where(tables.turns.c.session_id == SESSION_ID))

# The parent walk now leads from these to the assigned Run, and must not where their own Turns named another.
_FENCE_DESCENDANTS = Statement(
    update(tables.sessions)
    .where(
        _s.session_id == any_(func.array(sessions.descendants().scalar_subquery())),
        func.jsonb_extract_path(cast(_s.metadata, JSONB), "legacy", EVIDENCE)
        != func.jsonb_build_array(RUN_ID),
    )
    .values(ambiguous=True)
)


async def assign(write: Write, session_id: str, run_id: str, member_id: str | None = None) -> Row:
    run = await locks.run(write, run_id, _LOCK_RUN)
    session = await write.one(_LOCK_SESSION, session_id=session_id)
    if session is None or not session["visible"]:
        raise not_found("Session", session_id, "sessionId")
    if session["role"] is not None:
        mapping = await write.one(_MEMBER_ID, run_id=run_id, session_id=session_id)
        if session["run_id"] == run_id and mapping["member_id"] == member_id:
            return session
        raise sessions.already_exists(session, "Only an unmapped legacy Session can be assigned")
    if session["conversation_id"] not in (None, write.conversation_id):
        raise runs.not_in_conversation(run_id, "runId")
    if member_id is not None:
        members.require_room(len(run["roster"]) + 1)
    active = await write.one(turns.ACTIVE_OF_SESSIONS, session_ids=[session_id])
    role = "SUBAGENT" if member_id is None else "WORKER"
    mapping = {"session_id": session_id, "role": role, "member_id": member_id}
    sessions.announce(write, run_id, mapping)
    with refusing(
        one_current_session_per_member=lambda: members.taken(run["roster"], [mapping["member_id"]]),
        active_turns_name_one_run=lambda: turns.in_progress(session_id, active["turn_id"], active["run_id"]),
    ):
        assigned = await write.one(
            _ASSIGN, session_id=session_id, run_id=run_id, role=role, **sessions.to_insert([mapping])
        )
    await write.all(_FENCE_DESCENDANTS, session_ids=[session_id], run_id=run_id)
    await write.all(anomalies.RESOLVE_SETTLED, session_ids=[session_id])
    return assigned


async def delete_session(write: Write, session_id: str) -> str:
    """Only the Session and its Turns go. Its children stay, and report PARENT_MISSING."""
    found = await write.one(_FIND, session_id=session_id)
    conversation = found and await write.lock(locks.CONVERSATION, conversation_id=found["conversation_id"])
    session = await write.one(_LOCK_SESSION, session_id=session_id)
    if session is None and not (await write.one(deletion.SESSION_WAS_DELETED, id=session_id))[0]:
        raise not_found("Session", session_id, "sessionId")
    if session is None or not session["visible"]:
        return session_id
    if session["role"] is not None:
        raise sessions.already_exists(session, "It is deleted only with its Run or Conversation")
    if active := await write.one(turns.ACTIVE_OF_SESSIONS, session_ids=[session_id]):
        raise turns.in_progress(session_id, active["turn_id"], active["run_id"])
    if conversation:
        write.emit("SESSION_DELETED", session_id=session_id)
    write.changed = True
    await write.all(_DELETE_TURNS, session_id=session_id)
    await purge.remove_sessions(write, [session_id])
    return session_id
