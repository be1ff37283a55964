"""Runs: creating and finding them, and what a write may require of one's status."""

from collections.abc import Sequence
from uuid import uuid4

from sqlalchemy import case, func, insert, select, true

from .. import indexes, json_text, records, visibility
from ..engine import locks, retries
from ..engine.listings import AnyOf, Listing, equal, period
from ..engine.lookups import by, lookup, through
from ..engine.statements import Query, statement
from ..engine.writes import Write, refusing
from ..enums import ENDED_STATUSES, LIVE_STATUSES, ApprovalPolicy, EventKind, RunOrder, RunStatus, SessionRole
from ..errors import Code, Refusal, Retired, not_found
from ..json_text import JsonObject
from ..rows import Row, RunRow
from ..tables import Expression, SelectQuery, conversations, runs
from ..times import Time
from . import events, members, retired_ids, sessions
from .sessions import NewSession, WorkerInput

_run, _conversation = runs.c, conversations.c
_VISIBLE = select(*records.RUN).where(visibility.RUN)

DEFAULT_RETRY_DELAYS_SECONDS = [60, 300]
DEFAULT_WAKE_BUDGET = 1000

BY_ID = by(RunRow, _VISIBLE, _run.run_id, home="conversation_id")
LIVE = through(RunRow, _VISIBLE, indexes.LIVE_RUNS, 1)
LATEST = through(RunRow, _VISIBLE, indexes.RUNS_BY_NUMBER, 1, backward=True)
WITH_NUMBER = through(RunRow, _VISIBLE, indexes.RUNS_BY_NUMBER, 2)

OF_CONVERSATION = Listing(
    "Conversation.runs",
    _VISIBLE,
    (_run.number,),
    (indexes.RUNS_BY_NUMBER, indexes.RUNS_BY_STATUS_AND_NUMBER),
    parent=_run.conversation_id,
    newest_first=True,
    any_of=AnyOf("status", _run.status),
)
_PLACE = equal(_run.tenant, _run.conversation_id)
_live_run = (
    _VISIBLE.where(_run.run_id == _conversation.live_run_id).limit(1).correlate(conversations).lateral("run")
)
BY_ORDER = {
    RunOrder.CREATED: Listing(
        "runs",
        _VISIBLE,
        (_run.created_at, _run.run_id),
        (
            indexes.CONVERSATION_RUNS_BY_CREATION,
            indexes.TENANT_RUNS_BY_CREATION,
            indexes.TENANT_RUNS_BY_STATUS_AND_CREATION,
            indexes.RUNS_BY_CREATION,
            indexes.RUNS_BY_STATUS_AND_CREATION,
        ),
        newest_first=True,
        filters=(*_PLACE, *period(_run.created_at)),
        any_of=AnyOf("status", _run.status, tuple(RunStatus)),
    ),
    RunOrder.ENDED: Listing(
        "runs by end",
        _VISIBLE,
        (_run.completed_at, _run.run_id),
        (indexes.CONVERSATION_RUNS_BY_END, indexes.TENANT_RUNS_BY_END, indexes.RUNS_BY_END),
        newest_first=True,
        filters=(*_PLACE, *period(_run.completed_at)),
        any_of=AnyOf("status", _run.status, ENDED_STATUSES),
    ),
    RunOrder.ACTIVITY: Listing(
        "runs by activity",
        select(_live_run, _conversation.live_activity_at, _conversation.live_run_id).join_from(
            conversations, _live_run, true()
        ),
        (_conversation.live_activity_at, _conversation.live_run_id),
        (indexes.TENANT_LIVE_RUNS_BY_ACTIVITY, indexes.LIVE_RUNS_BY_ACTIVITY),
        newest_first=True,
        filters=(
            *equal(_conversation.tenant, _conversation.conversation_id),
            *period(_conversation.live_activity_at),
        ),
        any_of=AnyOf("status", _conversation.live_status, LIVE_STATUSES),
        key_filter="conversation_id",
    ),
}


@lookup(RunRow)
def from_message(conversation_id: str, message_id: str) -> SelectQuery:
    return indexes.RUNS_BY_MESSAGE.read(_VISIBLE, message_id, conversation_id)


@lookup(Row)
def last_activity(run_id: str) -> SelectQuery:
    """A live Run's is the time that it is listed by. An imported Run may have no Event."""
    live = select(_conversation.live_activity_at).where(_conversation.conversation_id == _run.conversation_id)
    latest = case((_run.completed_at.is_(None), live.scalar_subquery()), else_=events.last_time(_run.run_id))
    return select(func.coalesce(latest, _run.updated_at).label("value")).where(_run.run_id == run_id)


class Settings(RunRow):
    retry_delays_seconds: list[int]


class _BeforeCreation(locks.Locked, sessions.Taken):
    # The Runs that already have the new Run's id, and its originating message.
    same_id: str | None
    same_message: str | None
    predecessor_home: str | None
    id_retired: bool
    message_retired: bool


class _Twin(RunRow):
    originating_message_id: str | None
    input_hash: bytes | None


@statement(Settings)
def read(run_id: str) -> Query:
    return select(*records.RUN).where(_run.run_id == run_id)


_TWIN = by(_Twin, _VISIBLE.add_columns(_run.input_hash), _run.run_id, home="conversation_id")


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

    same_message = indexes.RUNS_BY_MESSAGE.select(_run.run_id, key=(message_id, conversation_id))
    return [
        sessions.taken(session_ids),
        of_run(_run.run_id, _run.run_id == run_id).label("same_id"),
        same_message.scalar_subquery().label("same_message"),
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
    retry_delays_seconds: list[int],
    wake_budget: int,
    tenant: str | None,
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
    retry_delays_seconds: list[int] | None = None,
    wake_budget: int | None = None,
) -> RunRow:
    if run_id is None and originating_message_id is None:
        message = "Give runId, originatingMessageId or both, so that a retry cannot make a second Run."
        raise Refusal(Code.INVALID_INPUT, message, field="runId")
    team = sessions.new_workers(conversation_id, workers or ())
    members.require_room(1 + len(team))
    status = RunStatus.STARTING if starting else RunStatus.RUNNING
    delays = DEFAULT_RETRY_DELAYS_SECONDS if retry_delays_seconds is None else retry_delays_seconds
    budget = wake_budget or DEFAULT_WAKE_BUDGET
    input_hash = json_text.fingerprint(
        {
            "conversation_id": conversation_id,
            "continued_from_run_id": continued_from_run_id,
            "goal": goal,
            "status": status,
            "approval_policy": approval_policy,
            "workers": [worker.input_hash for worker in team],
            "metadata": metadata,
            # As text, since an empty list would count as left out.
            "retry_delays_seconds": None if delays == DEFAULT_RETRY_DELAYS_SECONDS else str(delays),
            "wake_budget": None if budget == DEFAULT_WAKE_BUDGET else budget,
        }
    )
    session_ids = [worker.session_id for worker in team]
    state = await write.lock(
        _lock(conversation_id, run_id, originating_message_id, continued_from_run_id, session_ids)
    )
    if twin := await _replayed(write, state, input_hash, run_id, originating_message_id):
        return twin
    await _check_predecessor(write, state, continued_from_run_id)
    live_run_id = write.conversation.live_run_id
    if state["taken"] and live_run_id is None:
        for session in await write.all(sessions.describe(session_ids)):
            raise sessions.already_exists(write, session)

    run_id = run_id or str(uuid4())
    for worker in team:
        if worker.replaces_session_id:
            raise sessions.not_in_run(worker.replaces_session_id, run_id, "replacesSessionId")
    number = write.conversation.begin_run(run_id, write.now)
    write.emit(EventKind.RUN_CREATED, run_id, details={"number": number, "status": status})
    everyone = [NewSession(conversation_id, SessionRole.COORDINATOR, members.COORDINATOR), *team]
    sessions.insert(write, run_id, team)
    sessions.map_to(write, run_id, everyone)
    lineage = number, originating_message_id, continued_from_run_id
    settings = (
        status,
        approval_policy,
        goal,
        json_text.dumps(metadata),
        delays,
        budget,
        write.conversation.tenant,
    )
    with refusing(
        one_live_run_per_conversation=lambda: _live_run_exists(live_run_id),
        one_current_session_per_member=lambda: members.taken([], (each.member_id for each in everyone)),
    ):
        return await write.one(_insert(run_id, conversation_id, *lineage, *settings, input_hash, write.now))


async def _replayed(
    write: Write, state: _BeforeCreation, input_hash: bytes, run_id: str | None, message_id: str | None
) -> RunRow | None:
    """The Run that either id already names."""
    if run_id and state["id_retired"]:
        raise Retired("Run", run_id)
    if message_id and state["message_retired"]:
        raise Retired("originating message", message_id)
    twin_id = state["same_id"] or state["same_message"]
    if twin_id is None:
        return None
    twin = await write.find(_TWIN(twin_id))
    if twin is None:
        raise Retired("Run", twin_id)
    same_ids = run_id in (None, twin_id) and message_id in (None, twin["originating_message_id"])
    if same_ids and twin["input_hash"] == input_hash:
        return twin
    if state["same_id"] or message_id is None:
        raise retries.conflict("runId", twin_id, runId=twin_id)
    raise retries.conflict("originatingMessageId", message_id, runId=twin_id)


async def _check_predecessor(write: Write, state: _BeforeCreation, run_id: str | None) -> None:
    # The foreign key cannot tell an unknown Run from a foreign one, nor see that one is hidden.
    if run_id is None or state["predecessor_home"] == write.conversation_id:
        return
    if await write.find(BY_ID(run_id)):
        raise not_in_conversation(run_id, "continuedFromRunId")
    raise not_found("Run", run_id, "continuedFromRunId")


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
