"""Deleting. A Run or a Conversation is only hidden here, in one small commit, and `purge` removes its rows."""

from sqlalchemy import delete, exists, insert, select

from .. import tables
from ..control import lifecycle
from ..engine import locks
from ..engine.statements import Call, Query, statement
from ..engine.writes import Write
from ..enums import LIVE_STATUSES, EventKind, RunStatus
from ..errors import Code, Refusal, not_found
from ..ownership import anomalies, retired_ids, sessions
from ..tables import Expression, deletions, runs
from ..work import turn_endings
from . import purge, repairs

_run = runs.c


@statement()
def _hide_run(conversation_id: str, run_id: str) -> Query:
    message = retired_ids.message(_run.conversation_id, _run.originating_message_id)
    return (
        insert(deletions)
        .values(conversation_id=conversation_id, run_id=run_id)
        .add_cte(retired_ids.retire(retired_ids.run(run_id)).cte("retired_run"))
        .add_cte(retired_ids.retire(message, _run.run_id == run_id).cte("retired_message"))
    )


@statement()
def _hide_conversation(conversation_id: str) -> Query:
    retired = retired_ids.retire(retired_ids.session(conversation_id)).cte("retired")
    return insert(deletions).values(conversation_id=conversation_id).add_cte(retired)


def _is_retired(digest: Expression) -> Expression:
    # A repeated deletion writes nothing, so its commit would not wait for a synchronous standby, and it could
    # confirm a deletion that a failover then loses. Locking the row is a write, and makes the commit wait.
    found = select(tables.retired_ids).where(tables.retired_ids.c.digest == digest)
    return found.with_for_update(read=True, key_share=True).exists()


@statement(tuple[bool])
def _run_was_deleted(run_id: str) -> Query:
    """Asked only of a Run that could not be locked. If its row is there, its whole Conversation is hidden."""
    return select(_is_retired(retired_ids.run(run_id)) | exists().where(_run.run_id == run_id))


@statement(tuple[bool])
def _session_was_deleted(session_id: str) -> Query:
    return select(_is_retired(retired_ids.session(session_id)))


@statement(tuple[str | None])
def _conversation_of(session_id: str) -> Query:
    return select(tables.sessions.c.conversation_id).where(tables.sessions.c.session_id == session_id)


@statement()
def _delete_turns(session_id: str) -> Query:
    return delete(tables.turns).where(tables.turns.c.session_id == session_id)


async def _repeat(write: Write, was_deleted: Call[tuple[bool]], noun: str) -> str:
    """Deleting what is gone succeeds, unless it never existed, or a token with a scope could not know that it did."""
    (identifier,) = was_deleted.arguments
    if write.actor.scope is not None or not (await write.one(was_deleted))[0]:
        raise not_found(noun, identifier, f"{noun.lower()}Id")
    return identifier


async def delete_run(write: Write, run_id: str, request_id: str | None = None) -> str:
    """Deleting is repeatable by nature, so `request_id` has nothing to add."""
    run = await write.try_lock(locks.run(run_id))
    if run is None:
        return await _repeat(write, _run_was_deleted(run_id), "Run")
    if run["status"] in LIVE_STATUSES:
        message = f"Run {run_id!r} is {run['status']}. End it before deleting it."
        raise Refusal(Code.RUN_IS_LIVE, message, liveRunId=run_id, status=run["status"])
    if turn := await write.maybe(turn_endings.active_of_run(write.conversation_id, run_id)):
        raise turn_endings.in_progress(turn["session_id"], turn["turn_id"], run_id)
    write.conversation.run_count -= 1
    write.emit(EventKind.RUN_DELETED, run_id)
    await write.all(_hide_run(write.conversation_id, run_id))
    return run_id


async def delete_conversation(write: Write, conversation_id: str, cancel_live_run: bool = False) -> str:
    conversation = await write.try_lock(locks.conversation(conversation_id))
    if conversation is None:
        return await _repeat(write, _session_was_deleted(conversation_id), "Conversation")
    if live_run_id := write.conversation.live_run_id:
        if not cancel_live_run:
            message = f"Run {live_run_id!r} is live. End it first, or set cancelLiveRun."
            raise Refusal(Code.RUN_IS_LIVE, message, liveRunId=live_run_id)
        await lifecycle.end(RunStatus.CANCELLED, write, live_run_id, "Its Conversation was deleted.")
    write.mark_changed()
    await write.all(_hide_conversation(conversation_id))
    await write.all(anomalies.resolve_of_conversation(conversation_id))
    return conversation_id


async def delete_session(write: Write, session_id: str) -> str:
    """An unmapped legacy Session and its Turns. Its children stay, and report PARENT_MISSING."""
    (conversation_id,) = await write.maybe(_conversation_of(session_id)) or (None,)
    conversation = conversation_id and await write.try_lock(locks.conversation(conversation_id))
    session = await write.maybe(repairs.lock_session(session_id))
    if session is None:
        return await _repeat(write, _session_was_deleted(session_id), "Session")
    if not session["visible"]:
        return session_id
    if session["role"] is not None:
        raise sessions.already_exists(write, session, "It is deleted only with its Run or Conversation")
    if active := await write.maybe(turn_endings.active_of_session(session_id)):
        raise turn_endings.in_progress(session_id, active["turn_id"], active["run_id"])
    if conversation:
        write.emit(EventKind.SESSION_DELETED, session_id=session_id)
    write.changed = True
    await write.all(_delete_turns(session_id))
    await purge.remove_sessions(write, [session_id])
    return session_id
