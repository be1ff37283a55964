"""Approval requests and decisions."""

from datetime import datetime
from enum import Enum

import strawberry

from ..db import tables
from ..db.work import decisions
from ..resolvers import fields
from ..resolvers.mutations import COORDINATOR, USER
from .declarations import enumeration, field, global_id, long, mutation, optional, resolved
from .inputs import AS_TURN, IMPORTED, RUN_ID, TurnInput
from .payloads import ApprovalPayload
from .references import ARun
from .relay import Node
from .scalars import JSON

_stored = tables.approvals.c
_MEMBER = "The member that asks."
_TASK = "The task that approving completes, with `content` as its output."
_TITLE = "The plan in a line."
_CONTENT = "The plan in full."


@enumeration("Who decides a Run's approvals. An `admin` token always may.")
class ApprovalPolicy(Enum):
    COORDINATOR = "A `coordinator` token. The coordinator gets a message for each request."
    USER = "A `user` token."
    AUTOMATIC = "The system, which approves at once."


@enumeration("An approval is PENDING, and then takes one of the other statuses for good.")
class ApprovalStatus(Enum):
    PENDING = "Undecided."
    APPROVED = "Accepted."
    CHANGES_REQUESTED = "Sent back with feedback."
    SUPERSEDED = "Replaced by the member's newer request for the same task."
    CANCELLED = "Withdrawn, or its task was closed, or its Run ended."


@enumeration("The answer to an approval request.")
class ApprovalDecision(Enum):
    APPROVE = "Accept the plan, and complete the linked task."
    REQUEST_CHANGES = "Send the plan back. This needs `feedback`."


@strawberry.type(description="A member's request that a plan be approved.")
class Approval(Node):
    id: strawberry.ID = global_id("Approval")
    approval_id: str = field("Your id for it, unique in its Run.")
    run: ARun = resolved(fields.run, "The Run that it was asked in.")
    member_id: str = field(_MEMBER)
    task_id: str | None = field(_TASK)
    title: str = long(_stored.title, _TITLE)
    content: str = long(_stored.content, _CONTENT)
    status: ApprovalStatus = field("Whether and how it was settled.")
    feedback: str | None = long(_stored.feedback, "What the decider said.")
    decided_by: str | None = field("The name of the token that decided, or `system`.")
    metadata: JSON = long(_stored.metadata, IMPORTED)
    created_at: datetime = field("When it was requested.")
    decided_at: datetime | None = field("When it was decided.")


@strawberry.input(description="A plan that needs approval.")
class RequestApprovalInput:
    run_id: str = field(RUN_ID)
    approval_id: str = field("Your id for the request, unique in its Run. It also identifies a retry.")
    member_id: str = field(_MEMBER)
    task_id: str | None = optional(f"{_TASK} It must be open and unblocked.")
    title: str = field(_TITLE)
    content: str = field(_CONTENT)
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="An approval request to withdraw.")
class CancelApprovalInput:
    run_id: str = field(RUN_ID)
    approval_id: str = field("The request's id.")


@strawberry.input(description="A decision on an approval request.")
class DecideApprovalInput(CancelApprovalInput):
    decision: ApprovalDecision = field("The answer.")
    feedback: str | None = optional("What to tell the member. It is needed to request changes.")


@strawberry.type
class ApprovalMutations:
    request_approval = mutation(
        decisions.request,
        COORDINATOR,
        RequestApprovalInput,
        ApprovalPayload,
        "Ask for approval in a live Run. It supersedes the member's pending request for the same task.",
        "NOT_FOUND RUN_TERMINAL TASK_BLOCKED INVALID_TRANSITION IDEMPOTENCY_CONFLICT TURN_ENDED SESSION_NOT_IN_RUN",
    )
    decide_approval = mutation(
        decisions.decide,
        USER,
        DecideApprovalInput,
        ApprovalPayload,
        "Decide a pending approval of a RUNNING Run, once, with the role that the Run's policy names. The member "
        "gets a message.",
        "NOT_FOUND FORBIDDEN APPROVAL_NOT_PENDING RUN_NOT_RUNNING RUN_TERMINAL",
    )
    cancel_approval = mutation(
        decisions.cancel,
        COORDINATOR,
        CancelApprovalInput,
        ApprovalPayload,
        "Withdraw a pending approval request.",
        "NOT_FOUND APPROVAL_NOT_PENDING RUN_TERMINAL",
    )
