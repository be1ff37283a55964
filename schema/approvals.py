"""Approval requests and decisions."""

from datetime import datetime

import strawberry

from ..db import tables
from ..db.enums import ApprovalDecision, ApprovalStatus
from ..db.work import approvals
from ..resolvers import fields
from ..resolvers.mutations import USER, WORKER
from .declarations import field, global_id, mutation, optional, resolved, stored
from .inputs import AS_TURN, METADATA, OWN_METADATA, RUN_ID, TurnInput
from .payloads import ApprovalPayload
from .references import ARun
from .relay import Node
from .scalars import JSON

_column = tables.approvals.c
_MEMBER = "The member that asks."
_TASK = "The task that approving completes, with `content` as its output."
_TITLE = "The plan in a line."
_CONTENT = "The plan in full."


@strawberry.type(description="A member's request that a plan be approved.")
class Approval(Node):
    id: strawberry.ID = global_id("Approval")
    approval_id: str = field("Your id for it, unique in its Run.")
    run: ARun = resolved(fields.run, "The Run that it was asked in.")
    member_id: str = field(_MEMBER)
    task_id: str | None = field(_TASK)
    title: str = stored(_column.title, _TITLE)
    content: str = stored(_column.content, _CONTENT)
    status: ApprovalStatus = field("Whether and how it was settled.")
    feedback: str | None = stored(_column.feedback, "What the decider said.")
    decided_by: str | None = field("The name of the token that decided, or `system`.")
    metadata: JSON = stored(_column.metadata, OWN_METADATA)
    created_at: datetime = field("When it was requested.")
    decided_at: datetime | None = field("When it was decided.")


@strawberry.input(description="A plan that needs approval.")
class RequestApprovalInput:
    run_id: str = field(RUN_ID)
    approval_id: str = field("Your id for the request, unique in its Run. It also identifies a retry.")
    member_id: str = field(_MEMBER)
    task_id: str | None = optional(
        f"{_TASK} It must be open and unblocked, and requires approval from then on."
    )
    title: str = field(_TITLE)
    content: str = field(_CONTENT)
    metadata: JSON | None = optional(METADATA)
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="An approval request to withdraw.")
class CancelApprovalInput:
    run_id: str = field(RUN_ID)
    approval_id: str = field("The request's id.")
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="A decision on an approval request.")
class DecideApprovalInput(CancelApprovalInput):
    decision: ApprovalDecision = field("The answer.")
    feedback: str | None = optional("What to tell the member. It is needed to request changes.")


@strawberry.type
class ApprovalMutations:
    request_approval = mutation(
        approvals.request,
        WORKER,
        RequestApprovalInput,
        ApprovalPayload,
        "Ask for approval in a live Run. It supersedes the member's pending request for the same task.",
        "NOT_FOUND RUN_TERMINAL TASK_BLOCKED INVALID_TRANSITION IDEMPOTENCY_CONFLICT TURN_ENDED SESSION_NOT_IN_RUN",
    )
    decide_approval = mutation(
        approvals.decide,
        USER,
        DecideApprovalInput,
        ApprovalPayload,
        "Decide a pending approval of a RUNNING or PAUSED Run, once, with the role that the Run's policy names. "
        "The member gets a message.",
        "NOT_FOUND FORBIDDEN APPROVAL_NOT_PENDING RUN_NOT_RUNNING RUN_TERMINAL",
    )
    cancel_approval = mutation(
        approvals.cancel,
        WORKER,
        CancelApprovalInput,
        ApprovalPayload,
        "Withdraw a pending approval request. Its member gets a message, unless it did so itself.",
        "NOT_FOUND APPROVAL_NOT_PENDING RUN_TERMINAL",
    )
