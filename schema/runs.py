"""Runs, their members, and the mutation that creates one."""

from datetime import datetime
from typing import Annotated

import strawberry

from ..db import tables
from ..db.control import messages
from ..db.enums import (
    ApprovalPolicy,
    ApprovalStatus,
    EventKind,
    MemberStatus,
    PauseCause,
    RunStatus,
    SessionRole,
    WakeState,
)
from ..db.ownership import events, runs, sessions
from ..db.work import approvals, tasks, turns
from ..executor import Parents, Vector, vector_field
from ..resolvers import fields, inputs, relations
from ..resolvers.context import Context
from ..resolvers.mutations import COORDINATOR
from ..resolvers.paging import Filtered
from .declarations import argument, field, global_id, mutation, optional, resolved, stored
from .inputs import CONVERSATION_ID, METADATA
from .mapping import WorkerInput
from .payloads import RunPayload
from .references import AConversation, AMessage, AnApproval, AnEvent, ARun, ASession, ATask, ATurn
from .relay import Node, connection, paged
from .scalars import JSON
from .views import RunView

_column = tables.runs.c
_RUN_ID = frozenset({"run_id"})


Statuses = Annotated[list[RunStatus] | None, argument("Only Runs in one of these statuses.")]


@strawberry.type(description="The coordinator or a worker, as seen in one Run.")
class Member(Node):
    id: strawberry.ID = global_id("Member")
    member_id: str = field("Its name in the Run. The coordinator's is `coordinator`.")
    role: SessionRole = stored(tables.sessions.c.role, "COORDINATOR or WORKER.")
    status: MemberStatus = resolved(
        fields.member_status, "What it is doing in this Run, whatever it does in others."
    )
    session: ASession = resolved(relations.ITSELF, "Its current Session, which a respawn replaces.")
    unread_messages: int = resolved(
        fields.unread_messages, "How many of this Run's messages to it are unread."
    )
    wake_state: WakeState = resolved(fields.wake_state, "Whether it will be woken, or why not.")
    next_wake_at: datetime | None = resolved(
        fields.next_wake_at, "From when it is due, while DUE or BACKING_OFF."
    )


@strawberry.type(description="One round of work in a Conversation. Its workers belong to it for good.")
class Run(Node):
    id: strawberry.ID = global_id("Run")
    run_id: str = field("Your id for it, or a generated one if you gave none.")
    number: int = field("Its place in the Conversation: 1, 2, 3. A number is never reused.")
    conversation: AConversation = resolved(fields.conversation, "The Conversation that owns it.")
    status: RunStatus = field("Where it is in its lifecycle.")
    paused_by: PauseCause | None = field("Who paused it. Null unless it is PAUSED.")
    goal: str | None = stored(_column.goal, "What it set out to do.")
    summary: str | None = stored(_column.summary, "What `completeRun` said of the result.")
    end_reason: str | None = stored(_column.end_reason, "Why it failed, or was cancelled or abandoned.")
    approval_policy: ApprovalPolicy = field("Who decides its approvals.")
    metadata: JSON = stored(_column.metadata, METADATA)
    continued_from: ARun | None = resolved(
        fields.continued_from, "The earlier Run that it follows up, unless that one was deleted."
    )
    originating_message_id: str | None = field("Your id for the chat message that led to it.")
    created_at: datetime = field("When it was created.")
    updated_at: datetime = field("When its status last changed.")
    completed_at: datetime | None = field("When it ended, in whichever way. Null while it is live.")
    last_activity_at: datetime = resolved(
        fields.last_activity_at, "The time of its latest Event, which it may trail by 1 s."
    )
    retry_delays_seconds: list[int] = field("How long a member waits after each failed wake.")
    wake_budget: int | None = field("How many wakes in a row it gets without progress. Null is no limit.")
    members: list[Member] = resolved(
        fields.roster, "The coordinator, then the current workers as they were mapped."
    )
    view: RunView = resolved(fields.view, "Its progress, from one snapshot.")
    sessions = paged(
        sessions.OF_RUN,
        ASession,
        "Every Session mapped to it, subagents and replaced workers too.",
    )
    turns = paged(turns.OF_RUN, ATurn, "Its Turns, oldest first.")

    @connection(ATask, "Its task board, oldest first.", "run_id")
    @staticmethod
    def tasks(
        owner_member_id: Annotated[str | None, argument("Only the tasks that this member owns.")] = None,
    ) -> Filtered:
        return Filtered(
            tasks.OF_RUN, {"owner_member_id": inputs.optional_identifier(owner_member_id, "ownerMemberId")}
        )

    @connection(AnEvent, "Everything that happened in it, oldest first.", "run_id")
    @staticmethod
    def events(
        kind: Annotated[list[EventKind] | None, argument("Only Events of these kinds.")] = None,
    ) -> Filtered:
        return Filtered(events.OF_RUN, {"kind": kind})

    @vector_field(description="One of its tasks, or null.", reads=_RUN_ID)
    @staticmethod
    def task(
        rows: Parents, context: Context, task_id: Annotated[str, argument("The task's id.")]
    ) -> Vector[ATask | None]:
        return fields.in_run(tasks.BY_ID, rows, context, task_id, "taskId")

    @vector_field(description="One of its messages, or null.", reads=_RUN_ID)
    @staticmethod
    def message(
        rows: Parents, context: Context, message_id: Annotated[str, argument("The message's id.")]
    ) -> Vector[AMessage | None]:
        return fields.in_run(messages.BY_ID, rows, context, message_id, "messageId")

    @vector_field(description="One of its approvals, or null.", reads=_RUN_ID)
    @staticmethod
    def approval(
        rows: Parents, context: Context, approval_id: Annotated[str, argument("The approval's id.")]
    ) -> Vector[AnApproval | None]:
        return fields.in_run(approvals.BY_ID, rows, context, approval_id, "approvalId")

    @connection(AMessage, "Its messages, oldest first. They stay readable after it ends.", "run_id")
    @staticmethod
    def messages(
        to_member_id: Annotated[str | None, argument("Only messages to this member.")] = None,
        unread_only: Annotated[bool, argument("Only messages that are still unread.")] = False,
        from_member_id: Annotated[str | None, argument("Only messages from this member.")] = None,
    ) -> Filtered:
        listing = messages.UNREAD_OF_RUN if unread_only else messages.OF_RUN
        return Filtered(
            listing,
            {
                "to_member_id": inputs.optional_identifier(to_member_id, "toMemberId"),
                "from_member_id": inputs.optional_identifier(from_member_id, "fromMemberId"),
            },
        )

    @connection(AnApproval, "Its approval requests, oldest first.", "run_id")
    @staticmethod
    def approvals(
        status: Annotated[ApprovalStatus | None, argument("Only requests in this status.")] = None,
    ) -> Filtered:
        return Filtered(approvals.OF_RUN, {"status": status})


@strawberry.input(
    description="A new Run. Give `runId`, `originatingMessageId` or both: either identifies a retry."
)
class CreateRunInput:
    conversation_id: str = field(CONVERSATION_ID)
    run_id: str | None = optional("Your id for the Run. One is generated if you give none.")
    originating_message_id: str | None = optional(
        "Your id for the chat message that led to it. One Run a message."
    )
    continued_from_run_id: str | None = optional("The earlier Run of this Conversation that it follows up.")
    goal: str | None = optional("What it sets out to do.")
    starting: bool = field("Create it STARTING instead of RUNNING, and call `startRun` later.", default=False)
    approval_policy: ApprovalPolicy = field("Who decides its approvals.", default=ApprovalPolicy.COORDINATOR)
    workers: list[WorkerInput] | None = optional("Workers to map in the same transaction.")
    metadata: JSON | None = optional(METADATA)
    retry_delays_seconds: list[int] | None = optional(
        "How long a member waits after each failed wake: up to 10 delays of 0 to 86,400, by default 60 and 300. It has "
        "one try more than there are delays."
    )
    wake_budget: int | None = optional(
        "How many wakes in a row it gets with no task completed and no group message, by default 1,000. The claim "
        "for one more pauses it by BUDGET."
    )


@strawberry.type
class RunMutations:
    create_run = mutation(
        runs.create,
        COORDINATOR,
        CreateRunInput,
        RunPayload,
        "Record a Conversation's next Run, with its coordinator mapping and its workers.",
        "NOT_FOUND LIVE_RUN_EXISTS IDEMPOTENCY_CONFLICT ID_RETIRED ID_TAKEN RUN_NOT_IN_CONVERSATION "
        "SESSION_ALREADY_MAPPED SESSION_NOT_IN_RUN MEMBER_TAKEN LIMIT_EXCEEDED",
    )
