"""Mapping new workers and subagents to a live Run."""

from sqlalchemy import update

from ..access import authority
from ..engine import locks, retries
from ..engine.statements import Query
from ..engine.vectors import change
from ..engine.writes import Write, refusing
from ..enums import NoticeKind, SessionRole, TurnStatus
from ..errors import too_large
from ..json_text import JsonObject
from ..ownership import lineage, members, runs, sessions
from ..ownership.sessions import NewSession, WorkerInput
from ..rows import RunRow, SessionRow
from ..tables import Expression, mappings
from ..work import mailboxes, reminders, turn_endings
from ..work.turn_endings import Ending

MAX_SUBAGENTS = 10_000
MAX_SUBAGENT_DEPTH = 16

_mapping = mappings.c


class _RunToJoin(members.WithRoster, sessions.Taken):
    pass


class _RunOfSubagent(locks.LockedRun, sessions.Taken):
    pass


@locks.on_run(_RunToJoin)
def _lock_for_workers(run_id: str, session_ids: list[str]) -> list[Expression]:
    return [members.roster(run_id), sessions.taken(session_ids)]


@locks.on_run(_RunOfSubagent)
def _lock_for_subagent(run_id: str, session_ids: list[str]) -> list[Expression]:
    return [sessions.taken(session_ids)]


@change
def _replace(run_id: str, session_id: str) -> Query:
    return (
        update(mappings)
        .where(_mapping.run_id == run_id, _mapping.session_id == session_id)
        .values(replaced=True)
    )


async def map_workers(write: Write, run_id: str, workers: list[WorkerInput]) -> RunRow:
    run = await write.lock(_lock_for_workers(run_id, [worker["session_id"] for worker in workers]))
    new = await _not_yet_mapped(write, run, sessions.new_workers(write.conversation_id, workers))
    if not new:
        return await write.one(runs.read(run_id))
    await authority.require_root(write, run_id)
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
        await reminders.send(write, run_id, NoticeKind.WORKER_RESPAWNED, freed)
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
    run = await write.lock(_lock_for_subagent(run_id, [session_id]))
    subagent = NewSession(
        session_id, SessionRole.SUBAGENT, None, parent_session_id, agent_id, title, metadata
    )
    if await _not_yet_mapped(write, run, [subagent]):
        worker = await authority.of_worker(write, run_id)
        parent = await write.maybe(lineage.of_session(run_id, parent_session_id))
        if worker:
            worker.require_own(parent, "parentSessionId", or_itself=True)
        runs.require_live(run)
        if parent is None or parent["replaced"]:
            raise sessions.not_in_run(parent_session_id, run_id, "parentSessionId")
        if len(parent["path"]) > MAX_SUBAGENT_DEPTH:
            raise too_large("parentSessionId", f"a chain of {MAX_SUBAGENT_DEPTH} subagents below a member")
        if write.conversation.live_subagents >= MAX_SUBAGENTS:
            raise too_large("runId", f"{MAX_SUBAGENTS:,} subagents")
        sessions.insert(write, run_id, [subagent])
        sessions.map_to(write, run_id, [subagent])
    return await write.one(sessions.BY_ID(session_id))


async def _not_yet_mapped(
    write: Write, run: _RunToJoin | _RunOfSubagent, wanted: list[NewSession]
) -> list[NewSession]:
    """Leave out the replays, and refuse any other Session that exists."""
    if not run["taken"]:
        return wanted
    new = {session.session_id: session for session in wanted}
    for found in await write.all(sessions.describe(list(new))):
        session = new.pop(found["session_id"])
        if (found["run_id"], found["role"]) != (run["run_id"], session.role):
            raise sessions.already_exists(write, found)
        retries.is_replay(found["input_hash"] or b"", session.input_hash, "sessionId", session.session_id)
    return list(new.values())


async def _respawn(write: Write, run: _RunToJoin, workers: list[NewSession]) -> list[str]:
    """Retire the Sessions that these workers replace. Returns the member ids that are free again."""
    successors = [(each.replaces_session_id, each.member_id) for each in workers if each.replaces_session_id]
    if not successors:
        return []
    run_id, old_ids = run["run_id"], {old_id for old_id, _ in successors}
    lines = await write.all(*(lineage.of_session(run_id, old_id) for old_id in old_ids))
    current = [line for line in lines if line["top_role"] == SessionRole.WORKER and not line["replaced"]]
    member_of = {line["path"][0]: line["member_id"] for line in current if len(line["path"]) == 1}
    for old_id, member_id in successors:
        if member_of.get(old_id) == member_id:
            continue
        if member_id in run["roster"]:
            raise members.taken(run["roster"], [member_id])
        raise sessions.not_in_run(old_id, run_id, "replacesSessionId")
    write.apply(*(_replace(run_id, old_id) for old_id in old_ids))
    await _cancel_turns_below(write, run_id, old_ids)
    # The old Session's failures are no reason to keep the new one waiting.
    freed = list(filter(None, member_of.values()))
    mailboxes.schedule(write, run_id, ((member_id, 0, write.now) for member_id in freed))
    return freed


async def _cancel_turns_below(write: Write, run_id: str, session_ids: set[str]) -> None:
    """These Sessions' own, and those of all the subagents below them."""
    active = await write.all(turn_endings.active_of_run(write.conversation_id, run_id))
    subagents = {turn["session_id"] for turn in active if turn["role"] == SessionRole.SUBAGENT}
    lines = await write.all(*(lineage.of_session(run_id, session_id) for session_id in subagents))
    doomed = session_ids | {line["path"][0] for line in lines if line["path"][-1] in session_ids}
    await turn_endings.abort(
        write, [turn for turn in active if turn["session_id"] in doomed], Ending(TurnStatus.CANCELLED)
    )
