"""The first commit of a deletion, which hides its target. `purge` removes the rows."""

from sqlalchemy import exists, insert, select

from .. import tables
from ..control import lifecycle
from ..engine import locks
from ..engine.statements import CONVERSATION_ID, RUN_ID, Expression, Statement, param
from ..engine.writes import Write
from ..errors import Code, Refusal, not_found
from ..ownership import anomalies, retired_ids
from ..tables import deletions, runs
from ..work import turns

_r, _t = runs.c, tables.turns.c
_hide = insert(deletions).values(conversation_id=CONVERSATION_ID, run_id=RUN_ID)
_THIS_RUN = _r.run_id == RUN_ID
_HIDE_RUN = Statement(
    _hide.add_cte(
        retired_ids.retire(retired_ids.run(RUN_ID)).cte("retired_run"),
        retired_ids.retire(retired_ids.message(_r.conversation_id, _r.originating_message_id), _THIS_RUN).cte(
            "retired_message"
        ),
    )
)
_HIDE_CONVERSATION = Statement(
    _hide.add_cte(retired_ids.retire(retired_ids.session(CONVERSATION_ID)).cte("retired"))
)
_ACTIVE_TURN = Statement(
    select(_t.session_id, _t.turn_id, _t.run_id)
    .where(_t.conversation_id == CONVERSATION_ID, _t.run_id == RUN_ID, turns.ACTIVE)
    .limit(1)
)


_ID = param("id")


def _is_retired(digest: Expression) -> Expression:
    # A row lock is logged, so the commit waits for a synchronous standby to have the deletion that it reports.
    found = select(tables.retired_ids).where(tables.retired_ids.c.digest == digest)
    return found.with_for_update(read=True, key_share=True).exists()


# A Run that is there although its lock was not had is hidden with its Conversation.
_RUN_WAS_DELETED = Statement(select(_is_retired(retired_ids.run(_ID)) | exists().where(_r.run_id == _ID)))
SESSION_WAS_DELETED = Statement(select(_is_retired(retired_ids.session(_ID))))


async def delete_run(write: Write, run_id: str, request_id: str | None = None) -> str:
    """Deleting is repeatable by nature, so `request_id` has nothing to add."""
    run = await write.lock(locks.RUN, run_id=run_id)
    if run is None:
        if not (await write.one(_RUN_WAS_DELETED, id=run_id))[0]:
            raise not_found("Run", run_id, "runId")
        return run_id
    if run["status"] in locks.LIVE_STATUSES:
        message = f"Run {run_id!r} is {run['status']}. End it before deleting it."
        raise Refusal(Code.RUN_IS_LIVE, message, liveRunId=run_id, status=run["status"])
    if turn := await write.one(_ACTIVE_TURN, run_id=run_id):
        raise turns.in_progress(*turn)
    write.run_count -= 1
    write.emit("RUN_DELETED", run_id)
    await write.all(_HIDE_RUN, run_id=run_id)
    return run_id


async def delete_conversation(write: Write, conversation_id: str, cancel_live_run: bool = False) -> str:
    conversation = await write.lock(locks.CONVERSATION, conversation_id=conversation_id)
    if conversation is None:
        if not (await write.one(SESSION_WAS_DELETED, id=conversation_id))[0]:
            raise not_found("Conversation", conversation_id, "conversationId")
        return conversation_id
    if live_run_id := conversation["live_run_id"]:
        if not cancel_live_run:
            message = f"Run {live_run_id!r} is live. End it first, or set cancelLiveRun."
            raise Refusal(Code.RUN_IS_LIVE, message, liveRunId=live_run_id)
        await lifecycle.end(write, "CANCELLED", live_run_id, "Its Conversation was deleted.")
    # Nobody can read this Event. It makes waiting writers read again, and wakes the feed so that it ends.
    write.emit("CONVERSATION_UPDATED")
    await write.all(_HIDE_CONVERSATION, run_id=None)
    await write.all(anomalies.RESOLVE_OF_CONVERSATION)
    return conversation_id
