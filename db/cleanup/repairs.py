"""Assigning an unmapped legacy Session to a Run."""

from sqlalchemy import cast, func, select, update
from sqlalchemy.dialects.postgresql import JSONB

from .. import indexes, tables
from ..engine.statements import Query, statement
from ..engine.writes import Write, refusing
from ..enums import SessionRole
from ..errors import not_found
from ..ownership import anomalies, members, runs, sessions
from ..plans import rows_of
from ..rows import SessionRow
from ..tables import mappings
from ..work import turn_endings

# The key in an unmapped Session's `metadata.legacy` that lists the Runs which its legacy Turns named.
EVIDENCE = "turnRunIds"

_session = tables.sessions.c


@statement(sessions.Described)
def lock_session(session_id: str) -> Query:
    """An orphan has no Conversation whose lock could cover it."""
    this = select(*sessions.DESCRIBED).where(_session.session_id == session_id)
    return this.with_for_update(of=tables.sessions)


@statement(tuple[str | None])
def _member_id(run_id: str, session_id: str) -> Query:
    return select(mappings.c.member_id).where(
        mappings.c.run_id == run_id, mappings.c.session_id == session_id
    )


@statement()
def _assign(session_id: str, conversation_id: str, run_id: str, role: SessionRole) -> Query:
    this = update(tables.sessions).where(_session.session_id == session_id)
    return this.values(conversation_id=conversation_id, run_id=run_id, role=role, ambiguous=False)


@statement()
def _fence_descendants(session_ids: list[str], run_id: str) -> Query:
    """The parent walk now leads from these to the assigned Run, and must not where their own Turns named another."""
    evidence = func.jsonb_extract_path(cast(_session.metadata, JSONB), "legacy", EVIDENCE)
    # An orphan is under no lock, but whoever else updates it is fencing, assigning or purging it.
    ids = func.array(sessions.descendants(session_ids).scalar_subquery())
    below = rows_of(indexes.SESSIONS_BY_ID.among(ids))
    return (
        update(tables.sessions)
        .where(below, evidence != func.jsonb_build_array(run_id))
        .values(ambiguous=True)
    )


async def assign(write: Write, session_id: str, run_id: str, member_id: str | None = None) -> SessionRow:
    run = await write.lock(members.lock(run_id))
    session = await write.maybe(lock_session(session_id))
    if session is None or not session["visible"]:
        raise not_found("Session", session_id, "sessionId")
    if session["role"] is not None:
        if session["run_id"] == run_id and (await write.one(_member_id(run_id, session_id)))[0] == member_id:
            return await write.one(sessions.BY_ID(session_id))
        raise sessions.already_exists(write, session, "Only an unmapped legacy Session can be assigned")
    if session["conversation_id"] not in (None, write.conversation_id):
        raise runs.not_in_conversation(run_id, "runId")
    if member_id is not None:
        members.require_room(len(run["roster"]) + 1)
    active = await write.all(turn_endings.active_of_session(session_id))
    role = SessionRole.SUBAGENT if member_id is None else SessionRole.WORKER
    sessions.map_to(write, run_id, [sessions.NewSession(session_id, role, member_id)])
    with refusing(
        one_current_session_per_member=lambda: members.taken(run["roster"], [member_id]),
        active_turns_name_one_run=lambda: turn_endings.in_progress(
            session_id, active[0]["turn_id"], active[0]["run_id"]
        ),
    ):
        await write.all(_assign(session_id, write.conversation_id, run_id, role))
    write.conversation.may_wake = True
    await write.all(_fence_descendants([session_id], run_id))
    await write.all(anomalies.resolve_settled([session_id]))
    return await write.one(sessions.BY_ID(session_id))
