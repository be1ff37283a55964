"""Turns, and the mutations that open and end them."""

from datetime import datetime

import strawberry

from ..db import tables
from ..db.enums import TurnOutcome, TurnStatus
from ..db.work import turns
from ..resolvers import fields
from ..resolvers.mutations import COORDINATOR
from .declarations import field, global_id, mutation, optional, resolved, stored
from .inputs import IMPORTED, TurnInput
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
    status: TurnStatus = field("Where it is in its lifecycle.")
    error: str | None = stored(tables.turns.c.error, "What went wrong.")
    metadata: JSON = stored(tables.turns.c.metadata, IMPORTED)
    created_at: datetime = field("When it was queued, or else started.")
    lease_expires_at: datetime | None = field(
        "When it fails unless renewed. Null with no lease, and once it ended."
    )
    finished_at: datetime | None = field("When it ended.")


@strawberry.input(description="A Turn to queue.")
class QueueTurnInput:
    run_id: str = field("The RUNNING Run to work for.")
    session_id: str = field("A Session that is mapped to that Run.")
    turn_id: str = field("Your id for the Turn, unique in its Session. It also identifies a retry.")


@strawberry.input(description="A Turn to start, queued or new.")
class StartTurnInput(QueueTurnInput):
    lease_seconds: int | None = optional(
        "Fail the Turn if this many seconds, 1 to 86,400, pass without a `heartbeatTurn`. By default it never lapses."
    )


@strawberry.input(description="A Turn to finish.")
class FinishTurnInput(TurnInput):
    outcome: TurnOutcome = field("How it ended.")
    error: str | None = optional("What went wrong.")


@strawberry.type
class TurnMutations:
    queue_turn = mutation(
        turns.queue,
        COORDINATOR,
        QueueTurnInput,
        TurnPayload,
        "Record that a Session will work for a Run. From now on the Session resolves to that Run.",
        _OPEN_REFUSALS,
    )
    start_turn = mutation(
        turns.start,
        COORDINATOR,
        StartTurnInput,
        TurnPayload,
        "Start a QUEUED Turn, or create one that is RUNNING.",
        f"{_OPEN_REFUSALS} TURN_ENDED",
    )
    heartbeat_turn = mutation(
        turns.heartbeat,
        COORDINATOR,
        TurnInput,
        TurnPayload,
        "Renew a RUNNING Turn's lease for as long again. For a Turn with no lease, only check that it still runs.",
        "NOT_FOUND TURN_ENDED INVALID_TRANSITION",
    )
    finish_turn = mutation(
        turns.finish,
        COORDINATOR,
        FinishTurnInput,
        TurnPayload,
        "End a Turn, also after its Run was paused or has ended.",
        "NOT_FOUND TURN_ENDED INVALID_TRANSITION",
    )
