"""Runs: creating and finding them."""

from typing import Any
from uuid import uuid4

from sqlalchemy import Integer, Text, insert, select

from .. import json_text, records
from ..engine import locks, retries
from ..engine.listings import Listing
from ..engine.lookups import Lookup, by
from ..engine.retries import INPUT_HASH
from ..engine.statements import CONVERSATION_ID, NOW, RUN_ID, Row, Statement, param
from ..engine.writes import Write, refusing
from ..errors import Code, Refusal, not_found, retired
from ..tables import runs
from . import members, retired_ids, sessions

_r = runs.c
_VISIBLE = select(*records.RUN).where(records.RUN_VISIBLE)
# Always true. Only a query that says so may use the index of Runs by number.
BY_NUMBER = _r.number > 0

BY_ID = by(_VISIBLE, _r.run_id)
LIVE = by(_VISIBLE.where(_r.completed_at.is_(None)), _r.conversation_id)
LATEST = Lookup(
    lambda key: _VISIBLE.where(_r.conversation_id == key.conversation_id, BY_NUMBER).order_by(
        _r.number.desc()
    ),
    conversation_id=Text,
)
ALL = Listing("runs", _VISIBLE, (_r.created_at, _r.run_id), newest_first=True, any_of=_r.status)
OF_CONVERSATION = Listing(
    "Conversation.runs",
    _VISIBLE,
    (_r.number,),
    parent=_r.conversation_id,
    newest_first=True,
    any_of=_r.status,
    unfiltered=(BY_NUMBER,),
)

_MESSAGE_ID = param("originating_message_id")
_PREDECESSOR_ID = param("continued_from_run_id")
READ = Statement(select(*records.RUN).where(_r.run_id == RUN_ID))
_TWIN = Statement(
    select(*records.RUN, _r.input_hash, records.RUN_VISIBLE.label("visible")).where(_r.run_id == RUN_ID)
)
_LOCK = locks.conversation_with(
    locks.LIVE_RUN_ID,
    sessions.TAKEN,
    select(_r.run_id).where(_r.run_id == RUN_ID).scalar_subquery().label("same_id"),
    select(_r.run_id)
    .where(_r.originating_message_id == _MESSAGE_ID, _r.conversation_id == CONVERSATION_ID)
    .scalar_subquery()
    .label("same_message"),
    select(_r.conversation_id)
    .where(_r.run_id == _PREDECESSOR_ID, records.RUN_VISIBLE)
    .scalar_subquery()
    .label("predecessor_home"),
    # Triggers refuse these too, but only after LIVE_RUN_EXISTS, which would invite a retry that cannot succeed.
    retired_ids.has(retired_ids.run(RUN_ID)).label("id_retired"),
    retired_ids.has(retired_ids.message(CONVERSATION_ID, _MESSAGE_ID)).label("message_retired"),
)
_INSERT = Statement(
    insert(runs)
    .values(
        run_id=RUN_ID,
        conversation_id=CONVERSATION_ID,
        number=param("number", Integer),
        originating_message_id=_MESSAGE_ID,
        continued_from_run_id=_PREDECESSOR_ID,
        created_at=NOW,
        updated_at=NOW,
        input_hash=INPUT_HASH,
        **{name: param(name) for name in ("status", "approval_policy", "goal", "metadata")},
    )
    .returning(*records.RUN)
    .add_cte(sessions.INSERT_BOTH)
)


async def create(
    write: Write,
    conversation_id: str,
    run_id: str | None = None,
    originating_message_id: str | None = None,
    continued_from_run_id: str | None = None,
    goal: str | None = None,
    starting: bool = False,
    approval_policy: str = "COORDINATOR",
    workers: list[dict[str, Any]] | None = None,
    metadata: Any = None,
) -> Row:
    if run_id is None and originating_message_id is None:
        raise Refusal(
            Code.INVALID_INPUT,
            "Give runId, originatingMessageId or both, so that a retry cannot make a second Run.",
            field="runId",
        )
    team = [sessions.prepare("WORKER", conversation_id, worker) for worker in workers or ()]
    members.require_room(1 + len(team))
    fields = {
        "continued_from_run_id": continued_from_run_id,
        "goal": goal,
        "status": "STARTING" if starting else "RUNNING",
        "approval_policy": approval_policy,
    }
    input_hash = json_text.fingerprint(
        conversation_id=conversation_id, workers=[w["input_hash"] for w in team], metadata=metadata, **fields
    )
    ids = {"run_id": run_id, "originating_message_id": originating_message_id}
    session_ids = [worker["session_id"] for worker in team]
    state = await locks.conversation(write, conversation_id, _LOCK, session_ids=session_ids, **ids, **fields)
    if twin := await _replayed(write, state, input_hash, **ids):
        return twin
    _check_predecessor(state, continued_from_run_id)
    if state["taken"] and state["live_run_id"] is None:
        for session in await write.all(sessions.DESCRIBE, session_ids=session_ids):
            raise sessions.already_exists(session)

    run_id = run_id or str(uuid4())
    write.last_run_number += 1
    write.run_count += 1
    write.emit("RUN_CREATED", run_id, number=write.last_run_number, status=fields["status"])
    for worker in team:
        if replaced := worker.get("replaces_session_id"):
            raise sessions.not_in_run(replaced, run_id, "replacesSessionId")
        sessions.announce(write, run_id, worker)
    root = {"session_id": conversation_id, "role": "COORDINATOR", "member_id": members.COORDINATOR}
    with refusing(
        one_live_run_per_conversation=lambda: _live_run_exists(state["live_run_id"]),
        one_current_session_per_member=lambda: members.taken([], [m["member_id"] for m in (root, *team)]),
    ):
        return await write.one(
            _INSERT,
            run_id=run_id,
            originating_message_id=originating_message_id,
            number=write.last_run_number,
            metadata=json_text.dumps(metadata),
            input_hash=input_hash,
            **fields,
            **sessions.to_insert([root, *team]),
        )


async def _replayed(
    write: Write, state: Row, input_hash: bytes, run_id: str | None, originating_message_id: str | None
) -> Row | None:
    """The Run that either id already names."""
    if run_id and state["id_retired"]:
        raise retired("Run", run_id)
    if originating_message_id and state["message_retired"]:
        raise retired("originating message", originating_message_id)
    twin_id = state["same_id"] or state["same_message"]
    if twin_id is None:
        return None
    twin = await write.one(_TWIN, run_id=twin_id)
    if twin is None or not twin["visible"]:
        raise retired("Run", twin_id)
    same_ids = run_id in (None, twin_id) and originating_message_id in (None, twin["originating_message_id"])
    if same_ids and twin["input_hash"] == input_hash:
        return twin
    if state["same_id"]:
        raise retries.conflict("runId", twin_id, runId=twin_id)
    raise retries.conflict("originatingMessageId", twin["originating_message_id"], runId=twin_id)


def _check_predecessor(state: Row, run_id: str | None) -> None:
    # The foreign key cannot tell an unknown Run from a foreign one, nor see that one is hidden.
    if run_id is not None and state["predecessor_home"] is None:
        raise not_found("Run", run_id, "continuedFromRunId")
    if run_id is not None and state["predecessor_home"] != state["conversation_id"]:
        raise not_in_conversation(run_id, "continuedFromRunId")


def not_in_conversation(run_id: str, field: str) -> Refusal:
    return Refusal(
        Code.RUN_NOT_IN_CONVERSATION,
        f"Run {run_id!r} is not a Run of this Conversation. Check {field}.",
        field=field,
    )


def _live_run_exists(run_id: str) -> Refusal:
    return Refusal(
        Code.LIVE_RUN_EXISTS,
        f"Run {run_id!r} is still live in this Conversation. End it before creating another.",
        liveRunId=run_id,
    )
