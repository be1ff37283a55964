"""What a legacy import could not settle, and the mutations that do."""

from datetime import datetime

import strawberry

from ..db import tables
from ..db.cleanup import repairs
from ..db.enums import AnomalyKind
from ..db.ownership import anomalies
from ..resolvers.mutations import ADMIN, Kind
from .declarations import field, global_id, mutation, optional, stored
from .payloads import SessionPayload
from .relay import Node


@strawberry.type(description="Something in legacy data that the import reported instead of guessing.")
class Anomaly(Node):
    id: strawberry.ID = global_id("Anomaly")
    anomaly_id: str = field("Its id, for `dismissAnomaly`.")
    kind: AnomalyKind = field("What was found.")
    conversation_id: str | None = field(
        "The Conversation that it is about, which may not have been imported."
    )
    run_ids: list[str] = field("The Runs involved.")
    session_ids: list[str] = field("The Sessions involved.")
    explanation: str = stored(tables.anomalies.c.explanation, "What is wrong, and the way out.")
    resolved_at: datetime | None = field("When the way out was taken, or it was dismissed.")


@strawberry.type(description="The result of `dismissAnomaly`.")
class AnomalyPayload:
    anomaly: Anomaly = field("The anomaly, now resolved.")
    changed: bool = field("False if it had been resolved before.")


@strawberry.input(description="An unmapped legacy Session and the Run that it belongs to.")
class AssignLegacySessionInput:
    session_id: str = field("The unmapped Session.")
    run_id: str = field("A Run of its Conversation, live or ended. An orphan may join any Run.")
    member_id: str | None = optional(
        "Map it as the worker with this member id. Without one it is a subagent."
    )


@strawberry.input(description="Names an anomaly.")
class DismissAnomalyInput:
    anomaly_id: str = field("The anomaly's id.")


@strawberry.type
class RepairMutations:
    assign_legacy_session = mutation(
        repairs.assign,
        ADMIN,
        AssignLegacySessionInput,
        SessionPayload,
        "Map an unmapped legacy Session to a Run, for good. It is the one way to map to an ended Run.",
        "NOT_FOUND SESSION_ALREADY_MAPPED RUN_NOT_IN_CONVERSATION MEMBER_TAKEN TURN_IN_PROGRESS LIMIT_EXCEEDED",
        kind=Kind.REPAIR,
    )
    dismiss_anomaly = mutation(
        anomalies.dismiss,
        ADMIN,
        DismissAnomalyInput,
        AnomalyPayload,
        "Mark an anomaly resolved, and change nothing else.",
        "NOT_FOUND",
        kind=Kind.REPAIR,
    )
