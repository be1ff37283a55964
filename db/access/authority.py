"""Whether the Turn that a write names in `asTurn` may make it."""

from sqlalchemy import select

from ..engine.lookups import by
from ..engine.writes import Write
from ..enums import TurnStatus
from ..errors import Code, Refusal, not_found
from ..rows import Row
from ..tables import turns


class _Author(Row):
    status: TurnStatus
    run_id: str


_AUTHOR = by(_Author, select(*turns.c["status", "run_id"]), turns.c.session_id, turns.c.turn_id)


async def check(write: Write, run_id: str) -> None:
    """Fence off a holder whose Turn has ended, or works for another Run."""
    if write.as_turn is None:
        return
    turn_id = write.as_turn["turn_id"]
    author = await write.maybe(_AUTHOR(write.as_turn["session_id"], turn_id))
    if author is None:
        raise not_found("Turn", turn_id, "asTurn")
    require_running(turn_id, author["status"])
    if author["run_id"] != run_id:
        raise foreign_turn(turn_id, author["run_id"])


def require_running(turn_id: str, status: TurnStatus) -> None:
    if status == TurnStatus.QUEUED:
        message = f"Turn {turn_id!r} is QUEUED. Start it first."
        raise Refusal(Code.INVALID_TRANSITION, message, turnId=turn_id, status=status)
    if status != TurnStatus.RUNNING:
        message = f"Turn {turn_id!r} has already ended as {status}. Stop working on it."
        raise Refusal(Code.TURN_ENDED, message, turnId=turn_id, status=status)


def foreign_turn(turn_id: str, owner_run_id: str) -> Refusal:
    message = f"Turn {turn_id!r} works for Run {owner_run_id!r}, and cannot write to another."
    return Refusal(Code.SESSION_NOT_IN_RUN, message, ownerRunId=owner_run_id, turnId=turn_id)
