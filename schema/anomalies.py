"""What a legacy import could not settle, and the mutations that do."""

from datetime import datetime
from enum import Enum

import strawberry

from ..db import tables
from ..db.cleanup import repairs
from ..db.ownership import anomalies
from ..resolvers.mutations import ADMIN
from .declarations import enumeration, field, global_id, long, mutation, optional
from .payloads import SessionPayload
from .relay import Node


@enumeration("What the import found.")
class AnomalyKind(Enum):
    DUPLICATE_LIVE_RUNS = "A root has several live Runs. Its Conversation is held back."
    ROOT_MISSING = "A Run's root is gone. Its history is under a placeholder root."
    ROLE_CONFLICT = "A root is also a worker, or an id is taken. The Conversation is held back."
    AMBIGUOUS_WORKER = "No Turn tells to which of several Runs a worker belongs."
    CONFLICTING_TURNS = "A Session's Turns name several Runs."
    FOREIGN_TURN = "A Turn names a missing Run, or another root's."
    ROSTER_MISMATCH = "A worker is not in its Run's roster, or the roster cannot be read."
    MEMBER_CONTESTED = "Several Sessions claim one member of one Run."
    ORPHAN_WORKER = "A worker's parent is gone, or is no root."
    PARENT_CYCLE = "A worker's ancestry loops."
    UNSUPPORTED_SESSION = "A member is a code session, which is not imported."
    UNREADABLE_ROW = "A row has a status, time or shape that fits no rule."
    SOURCE_CHANGED = "A Conversation imported earlier now differs in the file."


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
    explanation: str = long(tables.anomalies.c.explanation, "What is wrong, and the way out.")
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
    )
    dismiss_anomaly = mutation(
        anomalies.dismiss,
        ADMIN,
        DismissAnomalyInput,
        AnomalyPayload,
        "Mark an anomaly resolved, and change nothing else.",
        "NOT_FOUND",
    )
