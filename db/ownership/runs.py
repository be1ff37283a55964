"""Runs: creating and finding them, and what a write may require of one's status."""

from collections.abc import Sequence
from uuid import uuid4

from sqlalchemy import insert, select

from .. import json_text, records, visibility
from ..engine import locks, retries
from ..engine.listings import Listing
from ..engine.lookups import by, lookup
from ..engine.statements import Query, statement
from ..engine.writes import Write, refusing
from ..enums import LIVE_STATUSES, ApprovalPolicy, EventKind, RunStatus, SessionRole
from ..errors import Code, Refusal, not_found, retired
from ..json_text import JsonObject
from ..rows import RunRow
from ..tables import Expression, SelectQuery, runs
from ..times import Time
from . import members, retired_ids, sessions
from .sessions import NewSession, WorkerInput

_run = runs.c
_VISIBLE = select(*records.RUN).where(visibility.RUN)
# Always true. Only a query that says so may use the index of Runs by number.
BY_NUMBER = _run.number > 0

BY_ID = by(RunRow, _VISIBLE, _run.run_id)
LIVE = by(RunRow, _VISIBLE.where(_run.completed_at.is_(None)), _run.conversation_id)
LATEST = by(RunRow, _VISIBLE.where(BY_NUMBER).order_by(_run.number.desc()), _run.conversation_id)
ALL = Listing("runs", _VISIBLE, (_run.created_at, _run.run_id), newest_first=True, any_of=_run.status)
OF_CONVERSATION = Listing(
    "Conversation.runs",
    _VISIBLE,
    (_run.number,),
    parent=_run.conversation_id,
    newest_first=True,
    any_of=_run.status,
    unfiltered=(BY_NUMBER,),
)


class _BeforeCreation(locks.LockedConversation, sessions.Taken):
    # The Runs that already have the new Run's id, and its originating message.
    same_id: str | None
    same_message: str | None
    predecessor_home: str | None
    id_retired: bool
    message_retired: bool


class _Twin(RunRow):
    originating_message_id: str | None
    input_hash: bytes | None
    visible: bool


@statement(RunRow)
def read(run_id: str) -> Query:
    return select(*records.RUN).where(_run.run_id == run_id)


@lookup(_Twin)
def _twin(run_id: str) -> SelectQuery:
    return select(*records.RUN, _run.input_hash, visibility.RUN.label("visible")).where(_run.run_id == run_id)


@locks.on_conversation(_BeforeCreation)
def _lock(
    conversation_id: str,
    run_id: str | None,
    message_id: str | None,
    predecessor_id: str | None,
    session_ids: list[str],
) -> list[Expression]:
    def of_run(column: Expression, *where: Expression) -> Expression:
        return select(column).where(*where).correlate_except(runs).scalar_subquery()

    from_message = _run.originating_message_id == message_id, _run.conversation_id == conversation_id
    return [
        locks.live_run_id(conversation_id),
        sessions.taken(session_ids),
        of_run(_run.run_id, _run.run_id == run_id).label("same_id"),
        of_run(_run.run_id, *from_message).label("same_message"),
        of_run(_run.conversation_id, _run.run_id == predecessor_id, visibility.RUN).label("predecessor_home"),
        # Triggers refuse these too, but only after LIVE_RUN_EXISTS, which would invite a retry that cannot succeed.
        retired_ids.has(retired_ids.run(run_id)).label("id_retired"),
        retired_ids.has(retired_ids.message(conversation_id, message_id)).label("message_retired"),
    ]


@statement(RunRow)
def _insert(
    run_id: str,
    conversation_id: str,
    number: int,
    originating_message_id: str | None,
    continued_from_run_id: str | None,
    status: RunStatus,
    approval_policy: ApprovalPolicy,
    goal: str | None,
    metadata: str,
    input_hash: bytes,
    created_at: Time,
) -> Query:
    return insert(runs).values(locals() | {"updated_at": created_at}).returning(*records.RUN)


async def create(
    write: Write,
    conversation_id: str,
    run_id: str | None = None,
    originating_message_id: str | None = None,
    continued_from_run_id: str | None = None,
    goal: str | None = None,
    starting: bool = False,
    approval_policy: ApprovalPolicy = ApprovalPolicy.COORDINATOR,
    workers: Sequence[WorkerInput] | None = None,
    metadata: JsonObject | None = None,
) -> RunRow:
    if run_id is None and originating_message_id is None:
        message = "Give runId, originatingMessageId or both, so that a retry cannot make a second Run."
        raise Refusal(Code.INVALID_INPUT, message, field="runId")
    team = sessions.new_workers(conversation_id, workers or ())
    members.require_room(1 + len(team))
    status = RunStatus.STARTING if starting else RunStatus.RUNNING
    input_hash = json_text.fingerprint(
        {
            "conversation_id": conversation_id,
            "continued_from_run_id": continued_from_run_id,
            "goal": goal,
            "status": status,
            "approval_policy": approval_policy,
            "workers": [worker.input_hash for worker in team],
            "metadata": metadata,
        }
    )
    session_ids = [worker.session_id for worker in team]
    state = await write.lock(
        _lock(conversation_id, run_id, originating_message_id, continued_from_run_id, session_ids)
    )
    if twin := await _replayed(write, state, input_hash, run_id, originating_message_id):
        return twin
    _check_predecessor(state, continued_from_run_id)
    if state["taken"] and state["live_run_id"] is None:
        for session in await write.all(sessions.describe(session_ids)):
            raise sessions.already_exists(session)

    run_id = run_id or str(uuid4())
    for worker in team:
        if worker.replaces_session_id:
            raise sessions.not_in_run(worker.replaces_session_id, run_id, "replacesSessionId")
    write.conversation.last_run_number = number = write.conversation.last_run_number + 1
    write.conversation.run_count += 1
    write.emit(EventKind.RUN_CREATED, run_id, details={"number": number, "status": status})
    everyone = [NewSession(conversation_id, SessionRole.COORDINATOR, members.COORDINATOR), *team]
    sessions.insert(write, run_id, team)
    sessions.map_to(write, run_id, everyone)
    lineage = number, originating_message_id, continued_from_run_id
    settings = status, approval_policy, goal, json_text.dumps(metadata)
    with refusing(
        one_live_run_per_conversation=lambda: _live_run_exists(state["live_run_id"]),
        one_current_session_per_member=lambda: members.taken([], (each.member_id for each in everyone)),
    ):
        return await write.one(_insert(run_id, conversation_id, *lineage, *settings, input_hash, write.now))


async def _replayed(
    write: Write, state: _BeforeCreation, input_hash: bytes, run_id: str | None, message_id: str | None
) -> RunRow | None:
    """The Run that either id already names."""
    if run_id and state["id_retired"]:
        raise retired("Run", run_id)
    if message_id and state["message_retired"]:
        raise retired("originating message", message_id)
    twin_id = state["same_id"] or state["same_message"]
    if twin_id is None:
        return None
    twin = await write.maybe(_twin(twin_id))
    if twin is None or not twin["visible"]:
        raise retired("Run", twin_id)
    same_ids = run_id in (None, twin_id) and message_id in (None, twin["originating_message_id"])
    if same_ids and twin["input_hash"] == input_hash:
        return twin
    if state["same_id"] or message_id is None:
        raise retries.conflict("runId", twin_id, runId=twin_id)
    raise retries.conflict("originatingMessageId", message_id, runId=twin_id)


def _check_predecessor(state: _BeforeCreation, run_id: str | None) -> None:
    # The foreign key cannot tell an unknown Run from a foreign one, nor see that one is hidden.
    if run_id is not None and state["predecessor_home"] is None:
        raise not_found("Run", run_id, "continuedFromRunId")
    if run_id is not None and state["predecessor_home"] != state["locked_conversation_id"]:
        raise not_in_conversation(run_id, "continuedFromRunId")


def not_in_conversation(run_id: str, field: str) -> Refusal:
    message = f"Run {run_id!r} is not a Run of this Conversation. Check {field}."
    return Refusal(Code.RUN_NOT_IN_CONVERSATION, message, field=field)


def _live_run_exists(run_id: str | None) -> Refusal:
    message = f"Run {run_id!r} is still live in this Conversation. End it before creating another."
    return Refusal(Code.LIVE_RUN_EXISTS, message, liveRunId=run_id)


def require_live(run: RunRow) -> None:
    if run["status"] not in LIVE_STATUSES:
        message = f"Run {run['run_id']!r} is {run['status']} and can no longer change. Further work needs a new Run."
        raise Refusal(Code.RUN_TERMINAL, message, status=run["status"])


def require_running(run: RunRow) -> None:
    require_live(run)
    if run["status"] != RunStatus.RUNNING:
        action = "Start" if run["status"] == RunStatus.STARTING else "Resume"
        message = f"Run {run['run_id']!r} is {run['status']}. {action} it first."
        raise Refusal(Code.RUN_NOT_RUNNING, message, status=run["status"])
