"""Turns, and the mutations that open and end them."""

from datetime import datetime

import strawberry

from ..db import tables
from ..db.enums import StopReason, TurnOutcome, TurnStatus
from ..db.work import turns
from ..resolvers import fields
from ..resolvers.mutations import WORKER, Kind
from .declarations import field, global_id, mutation, optional, resolved, stored
from .inputs import AS_TURN, METADATA, METADATA_PATCH, OWN_METADATA, TurnInput
from .payloads import TurnPayload
from .references import ARun, ASession
from .relay import Node
from .scalars import JSON

_OPEN_REFUSALS = (
    "NOT_FOUND RUN_NOT_RUNNING RUN_TERMINAL SESSION_NOT_IN_RUN TURN_IN_PROGRESS IDEMPOTENCY_CONFLICT"
)


@strawberry.type(description="A Session's intent to work for one Run.")
class Turn(Node):
    id: strawberry.ID = global_id("Turn")
    turn_id: str = field("Its id in its Session: yours, or a generated one for a wake.")
    session_id: str = field("Its Session's id. With `turnId` it names the Turn in `asTurn` and `finishTurn`.")
    run_id: str = field("Its Run's id.")
    session: ASession = resolved(fields.session, "The Session that works.")
    run: ARun = resolved(fields.run, "The Run that it works for.")
    member_id: str | None = resolved(
        fields.turns_member_id, "The member that works, even if replaced since. A subagent is none."
    )
    status: TurnStatus = field("Where it is in its lifecycle.")
    stop_reason: StopReason | None = resolved(
        fields.stop_reason, "Why its holder should stop. Null once it has ended."
    )
    error: str | None = stored(tables.turns.c.error, "What went wrong.")
    metadata: JSON = stored(tables.turns.c.metadata, OWN_METADATA)
    created_at: datetime = field("When it was queued, or else started.")
    started_at: datetime | None = field("When it started. Null if it never ran.")
    lease_expires_at: datetime | None = field(
        "When it fails unless renewed. Null with no lease, and once it ended."
    )
    finished_at: datetime | None = field("When it ended.")


@strawberry.input(description="A Turn to queue.")
class QueueTurnInput:
    run_id: str = field("The RUNNING Run to work for.")
    session_id: str = field("A Session that is mapped to that Run.")
    turn_id: str = field("Your id for the Turn, unique in its Session. It also identifies a retry.")
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="A Turn to start, queued or new.")
class StartTurnInput(QueueTurnInput):
    lease_seconds: int | None = optional(
        "Fail the Turn if this many seconds, 1 to 86,400, pass without a `heartbeatTurn`. By default it never lapses, "
        "or after 300 if a `worker` token or a Turn token starts it."
    )
    metadata: JSON | None = optional(METADATA)


@strawberry.input(description="A Turn to finish.")
class FinishTurnInput(TurnInput):
    outcome: TurnOutcome = field("How it ended.")
    error: str | None = optional("What went wrong.")
    retry_after_seconds: int | None = optional(
        "For a wake that is FAILED or CANCELLED: when its member is due again, 0 to 86,400. With CANCELLED the attempt "
        "is not counted. It gives an exhausted member no further try."
    )
    metadata_patch: JSON | None = optional(METADATA_PATCH)


@strawberry.type
class TurnMutations:
    queue_turn = mutation(
        turns.queue,
        WORKER,
        QueueTurnInput,
        TurnPayload,
        "Record that a Session will work for a Run. From now on the Session resolves to that Run.",
        _OPEN_REFUSALS,
    )
    start_turn = mutation(
        turns.start,
        WORKER,
        StartTurnInput,
        TurnPayload,
        "Start a QUEUED Turn, or create one that is RUNNING.",
        f"{_OPEN_REFUSALS} TURN_ENDED",
    )
    heartbeat_turn = mutation(
        turns.heartbeat,
        WORKER,
        TurnInput,
        TurnPayload,
        "Renew a RUNNING Turn's lease for as long again. For a Turn with no lease, only check that it still runs. "
        "Ask for `turn.stopReason`. Once the Run has ended, a `worker` token or a Turn token renews nothing.",
        "NOT_FOUND TURN_ENDED INVALID_TRANSITION",
        kind=Kind.HOLDING,
        shared=True,
    )
    finish_turn = mutation(
        turns.finish,
        WORKER,
        FinishTurnInput,
        TurnPayload,
        "End a Turn, also after its Run was paused or has ended.",
        "NOT_FOUND TURN_ENDED INVALID_TRANSITION",
        kind=Kind.HOLDING,
        shared=True,
    )
