"""Mapping new workers and subagents to a live Run."""

from typing import Any

from sqlalchemy import exists, select, update

from .. import records, tables
from ..engine import locks, retries
from ..engine.statements import RUN_ID, SESSION_ID, Row, Statement, among, param
from ..engine.writes import Write, refusing
from ..ownership import members, runs, sessions
from ..tables import mappings
from ..work import mailboxes, reminders, turns

_m = mappings.c
_LOCK_WORKERS = locks.run_with(members.ROSTER, sessions.TAKEN)
_LOCK_SUBAGENT = locks.run_with(
    sessions.TAKEN,
    exists().where(_m.run_id == RUN_ID, _m.session_id == param("parent_session_id")).label("parent_mapped"),
)
_INSERT_WORKERS = Statement(runs.READ.query.add_cte(sessions.INSERT_BOTH))
_INSERT_SUBAGENT = Statement(
    sessions.INSERT_SESSIONS.returning(*records.SESSION).add_cte(sessions.INSERT_MAPPINGS.cte("mapped"))
)
_READ_SESSION = Statement(select(*records.SESSION).where(tables.sessions.c.session_id == SESSION_ID))
_REPLACE = Statement(
    update(mappings)
    .where(_m.run_id == RUN_ID, among(_m.session_id, "session_ids"), _m.role == "WORKER", ~_m.replaced)
    .values(replaced=True)
    .returning(_m.session_id, _m.member_id)
)


async def map_workers(write: Write, run_id: str, workers: list[dict[str, Any]]) -> Row:
    run = await locks.run(write, run_id, _LOCK_WORKERS, session_ids=[w["session_id"] for w in workers])
    team = [sessions.prepare("WORKER", write.conversation_id, worker) for worker in workers]
    new = await _not_yet_mapped(write, run, team)
    if not new:
        return await write.one(runs.READ, run_id=run_id)
    locks.require_live(run)
    freed = await _respawn(write, run, [worker for worker in new if worker.get("replaces_session_id")])
    staying = [member_id for member_id in run["roster"] if member_id not in freed]
    members.require_room(len(staying) + len(new))
    for worker in new:
        sessions.announce(write, run_id, worker)
    with refusing(
        one_current_session_per_member=lambda: members.taken(staying, [w["member_id"] for w in new])
    ):
        mapped = await write.one(_INSERT_WORKERS, run_id=run_id, **sessions.to_insert(new))
    if freed:
        await reminders.after_respawn(write, run_id, list(freed))
    return mapped


async def map_subagent(write: Write, run_id: str, parent_session_id: str, **given: Any) -> Row:
    session_id = given["session_id"]
    run = await locks.run(
        write, run_id, _LOCK_SUBAGENT, session_ids=[session_id], parent_session_id=parent_session_id
    )
    subagent = sessions.prepare("SUBAGENT", parent_session_id, given)
    if not await _not_yet_mapped(write, run, [subagent]):
        return await write.one(_READ_SESSION, session_id=session_id)
    locks.require_live(run)
    if not run["parent_mapped"]:
        raise sessions.not_in_run(parent_session_id, run_id, "parentSessionId")
    sessions.announce(write, run_id, subagent)
    return await write.one(_INSERT_SUBAGENT, run_id=run_id, **sessions.to_insert([subagent]))


async def _not_yet_mapped(write: Write, run: Row, wanted: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out the replays, and refuse any other Session that exists."""
    if not run["taken"]:
        return wanted
    new = {session["session_id"]: session for session in wanted}
    for found in await write.all(sessions.DESCRIBE, session_ids=list(new)):
        session = new.pop(found["session_id"])
        if (found["run_id"], found["role"]) != (run["run_id"], session["role"]):
            raise sessions.already_exists(found)
        retries.is_replay(found["input_hash"] or b"", session["input_hash"], "sessionId", found["session_id"])
    return list(new.values())


async def _respawn(write: Write, run: Row, successors: list[dict[str, Any]]) -> set[str]:
    """Retire the Sessions that `successors` replace. Returns the member ids that are free again."""
    if not successors:
        return set()
    run_id = run["run_id"]
    old_ids = [worker["replaces_session_id"] for worker in successors]
    member_of = dict(map(tuple, await write.all(_REPLACE, run_id=run_id, session_ids=old_ids)))
    for worker, old_id in zip(successors, old_ids, strict=True):
        if member_of.get(old_id) == worker["member_id"]:
            continue
        if worker["member_id"] in run["roster"]:
            raise members.taken(run["roster"], [worker["member_id"]])
        raise sessions.not_in_run(old_id, run_id, "replacesSessionId")
    await turns.end(write, await write.all(turns.ACTIVE_OF_SESSIONS, session_ids=old_ids), "CANCELLED")
    # The old Session's failures are no reason to keep the new one waiting.
    await mailboxes.reset(write, run_id, list(member_of.values()))
    return set(member_of.values())
