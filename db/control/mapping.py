"""Mapping new workers and subagents to a live Run."""

from sqlalchemy import exists, update

from ..engine import locks, retries
from ..engine.statements import Query, among, statement
from ..engine.writes import Write, refusing
from ..enums import SessionRole, TurnStatus
from ..json_text import JsonObject
from ..ownership import members, runs, sessions
from ..ownership.sessions import NewSession, WorkerInput
from ..rows import RunRow, SessionRow
from ..tables import Expression, mappings
from ..work import mailboxes, reminders, turn_endings

_mapping = mappings.c


class _RunToJoin(members.WithRoster, sessions.Taken):
    pass


class _RunOfParent(locks.LockedRun, sessions.Taken):
    parent_mapped: bool


@locks.on_run(_RunToJoin)
def _lock_for_workers(run_id: str, session_ids: list[str]) -> list[Expression]:
    return [members.roster(run_id), sessions.taken(session_ids)]


@locks.on_run(_RunOfParent)
def _lock_for_subagent(run_id: str, session_ids: list[str], parent_id: str) -> list[Expression]:
    parent = (
        exists().where(_mapping.run_id == run_id, _mapping.session_id == parent_id).correlate_except(mappings)
    )
    return [sessions.taken(session_ids), parent.label("parent_mapped")]


@statement(tuple[str, str])
def _replace(run_id: str, session_ids: list[str]) -> Query:
    named = _mapping.run_id == run_id, among(_mapping.session_id, session_ids)
    current = update(mappings).where(*named, _mapping.role == SessionRole.WORKER, ~_mapping.replaced)
    return current.values(replaced=True).returning(_mapping.session_id, _mapping.member_id)


async def map_workers(write: Write, run_id: str, workers: list[WorkerInput]) -> RunRow:
    run = await write.lock(_lock_for_workers(run_id, [worker["session_id"] for worker in workers]))
    new = await _not_yet_mapped(write, run, sessions.new_workers(write.conversation_id, workers))
    if not new:
        return await write.one(runs.read(run_id))
    runs.require_live(run)
    freed = await _respawn(write, run, new)
    staying = [member_id for member_id in run["roster"] if member_id not in freed]
    members.require_room(len(staying) + len(new))
    sessions.insert(write, run_id, new)
    sessions.map_to(write, run_id, new)
    with refusing(
        one_current_session_per_member=lambda: members.taken(staying, (each.member_id for each in new))
    ):
        (mapped,) = await write.flush_with(runs.read(run_id))
    if freed:
        await reminders.after_respawn(write, run_id, freed)
    return mapped


async def map_subagent(
    write: Write,
    run_id: str,
    session_id: str,
    parent_session_id: str,
    agent_id: str | None = None,
    title: str | None = None,
    metadata: JsonObject | None = None,
) -> SessionRow:
    run = await write.lock(_lock_for_subagent(run_id, [session_id], parent_session_id))
    subagent = NewSession(
        session_id, SessionRole.SUBAGENT, None, parent_session_id, agent_id, title, metadata
    )
    if await _not_yet_mapped(write, run, [subagent]):
        runs.require_live(run)
        if not run["parent_mapped"]:
            raise sessions.not_in_run(parent_session_id, run_id, "parentSessionId")
        sessions.insert(write, run_id, [subagent])
        sessions.map_to(write, run_id, [subagent])
    return await write.one(sessions.BY_ID(session_id))


async def _not_yet_mapped(
    write: Write, run: _RunToJoin | _RunOfParent, wanted: list[NewSession]
) -> list[NewSession]:
    """Leave out the replays, and refuse any other Session that exists."""
    if not run["taken"]:
        return wanted
    new = {session.session_id: session for session in wanted}
    for found in await write.all(sessions.describe(list(new))):
        session = new.pop(found["session_id"])
        if (found["run_id"], found["role"]) != (run["run_id"], session.role):
            raise sessions.already_exists(found)
        retries.is_replay(found["input_hash"] or b"", session.input_hash, "sessionId", session.session_id)
    return list(new.values())


async def _respawn(write: Write, run: _RunToJoin, workers: list[NewSession]) -> list[str]:
    """Retire the Sessions that these workers replace. Returns the member ids that are free again."""
    successors = [(each.replaces_session_id, each.member_id) for each in workers if each.replaces_session_id]
    if not successors:
        return []
    run_id, old_ids = run["run_id"], [old_id for old_id, _ in successors]
    member_of = dict(await write.all(_replace(run_id, old_ids)))
    for old_id, member_id in successors:
        if member_of.get(old_id) == member_id:
            continue
        if member_id in run["roster"]:
            raise members.taken(run["roster"], [member_id])
        raise sessions.not_in_run(old_id, run_id, "replacesSessionId")
    await turn_endings.end(
        write, await write.all(turn_endings.active_of_sessions(old_ids)), TurnStatus.CANCELLED
    )
    # The old Session's failures are no reason to keep the new one waiting.
    mailboxes.reset(write, run_id, member_of.values())
    return list(member_of.values())
