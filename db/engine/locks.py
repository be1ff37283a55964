"""How a write begins: it locks a Conversation by its own id or by a Run's, and checks the Run's state."""

from typing import Any

from sqlalchemy import select

from .. import records
from ..errors import Code, Refusal, not_found
from ..tables import conversations, runs, turns
from .statements import CONVERSATION_ID, RUN_ID, Expression, Row, Statement, param
from .writes import Write, locking

LIVE_STATUSES = ("STARTING", "RUNNING", "PAUSED")

_live = runs.alias("live")
LIVE_RUN_ID = (
    select(_live.c.run_id)
    .where(_live.c.conversation_id == CONVERSATION_ID, _live.c.completed_at.is_(None))
    .scalar_subquery()
    .label("live_run_id")
)

_holder = turns.alias("holder")
# What `require_holder` needs to know of the Turn that a write names in `asTurn`.
HOLDER = [
    select(_holder.c[name])
    .where(_holder.c.session_id == param("holder_session_id"), _holder.c.turn_id == param("holder_turn_id"))
    .scalar_subquery()
    .label(f"holder_{name}")
    for name in ("status", "run_id")
]


def conversation_with(*columns: Expression) -> Statement:
    query = select(conversations.c.conversation_id, *columns).select_from(conversations)
    query = query.where(conversations.c.conversation_id == CONVERSATION_ID, records.CONVERSATION_VISIBLE)
    return locking(query, conversations.c.conversation_id)


def run_with(*columns: Expression) -> Statement:
    query = select(
        runs.c.run_id, runs.c.status, runs.c.paused_by, runs.c.approval_policy, *columns
    ).select_from(runs)
    return locking(query.where(runs.c.run_id == RUN_ID, records.RUN_VISIBLE), runs.c.conversation_id)


CONVERSATION = conversation_with(LIVE_RUN_ID)
RUN = run_with()


async def conversation(
    write: Write, conversation_id: str, statement: Statement = CONVERSATION, **values: Any
) -> Row:
    row = await write.lock(statement, conversation_id=conversation_id, **values)
    if row is None:
        raise not_found("Conversation", conversation_id, "conversationId")
    return row


async def run(
    write: Write,
    run_id: str,
    statement: Statement = RUN,
    as_turn: dict[str, str] | None = None,
    **values: Any,
) -> Row:
    holder = {f"holder_{name}": as_turn and as_turn[name] for name in ("session_id", "turn_id")}
    row = await write.lock(statement, run_id=run_id, **holder, **values)
    if row is None:
        raise not_found("Run", run_id, "runId")
    return row


def require_live(run: Row) -> None:
    if run["status"] not in LIVE_STATUSES:
        raise Refusal(
            Code.RUN_TERMINAL,
            f"Run {run['run_id']!r} is {run['status']} and can no longer change. Further work needs a new Run.",
            status=run["status"],
        )


def require_running(run: Row) -> None:
    require_live(run)
    if run["status"] != "RUNNING":
        action = "Start" if run["status"] == "STARTING" else "Resume"
        raise Refusal(
            Code.RUN_NOT_RUNNING,
            f"Run {run['run_id']!r} is {run['status']}. {action} it first.",
            status=run["status"],
        )


def require_turn_running(turn_id: str, status: str) -> None:
    if status == "QUEUED":
        raise Refusal(
            Code.INVALID_TRANSITION,
            f"Turn {turn_id!r} is QUEUED. Start it first.",
            turnId=turn_id,
            status=status,
        )
    if status != "RUNNING":
        raise Refusal(
            Code.TURN_ENDED,
            f"Turn {turn_id!r} has already ended as {status}. Stop working on it.",
            turnId=turn_id,
            status=status,
        )


def require_holder(run: Row, as_turn: dict[str, str] | None) -> None:
    """Fence off a holder whose Turn has ended. `run` was locked with the `HOLDER` columns."""
    if as_turn is None:
        return
    turn_id = as_turn["turn_id"]
    if run["holder_status"] is None:
        raise not_found("Turn", turn_id, "asTurn")
    require_turn_running(turn_id, run["holder_status"])
    if run["holder_run_id"] != run["run_id"]:
        raise foreign_turn(turn_id, run["holder_run_id"])


def foreign_turn(turn_id: str, owner_run_id: str) -> Refusal:
    return Refusal(
        Code.SESSION_NOT_IN_RUN,
        f"Turn {turn_id!r} works for Run {owner_run_id!r}, and cannot write to another.",
        ownerRunId=owner_run_id,
        turnId=turn_id,
    )
