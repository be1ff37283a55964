"""Runs, their members and their view."""

from datetime import datetime
from enum import Enum
from typing import Annotated

import strawberry

from ..db import tables
from ..db.control import messages
from ..db.ownership import sessions
from ..db.work import approvals, tasks, turns
from ..executor import Column, Rows, column_field
from ..resolvers import fields, inputs, paging, relations
from ..resolvers.context import Context
from ..resolvers.paging import Paging
from .approvals import ApprovalPolicy, ApprovalStatus
from .declarations import argument, enumeration, field, global_id, long, resolved
from .inputs import METADATA
from .references import AConversation, AMessage, AnApproval, ARun, ASession, ATask, ATurn
from .relay import After, Before, Connection, First, Last, Node, paged
from .scalars import JSON
from .sessions import SessionRole
from .views import RunView

_stored = tables.runs.c


@enumeration("A Run is live while STARTING, RUNNING or PAUSED. The other four are final.")
class RunStatus(Enum):
    STARTING = "Being set up: Sessions can be mapped, but no Turn can open."
    RUNNING = "At work."
    PAUSED = "Stopped for now: no Turn opens and nobody is woken."
    COMPLETED = "Ended with nothing left open."
    FAILED = "Ended by an error."
    CANCELLED = "Ended on request."
    ABANDONED = "Ended because nobody will carry it on."


Statuses = Annotated[list[RunStatus] | None, argument("Only Runs in one of these statuses.")]


@enumeration("Who paused a Run.")
class PauseCause(Enum):
    USER = "A `user` or `admin` token: a person's Stop, which a coordinator should not undo."
    COORDINATOR = "A `coordinator` token."
    RECOVERY = "`recoverConversation`, after the coordinator restarted."


@enumeration("What a member is doing in one Run.")
class MemberStatus(Enum):
    IDLE = "Neither working nor failed."
    WORKING = "It has a RUNNING Turn of this Run."
    FAILED = "The last Turn that it ran in this Run failed."


@strawberry.type(description="The coordinator or a worker, as seen in one Run.")
class Member:
    member_id: str = field("Its name in the Run. The coordinator's is `coordinator`.")
    role: SessionRole = field("COORDINATOR or WORKER.")
    status: MemberStatus = resolved(
        fields.member_status, "What it is doing in this Run, whatever it does in others."
    )
    session: ASession = resolved(relations.itself, "Its current Session, which a respawn replaces.")
    unread_messages: int = resolved(
        fields.unread_messages, "How many of this Run's messages to it are unread."
    )


@strawberry.type(description="One round of work in a Conversation. Its workers belong to it for good.")
class Run(Node):
    id: strawberry.ID = global_id("Run")
    run_id: str = field("Your id for it, or a generated one if you gave none.")
    number: int = field("Its place in the Conversation: 1, 2, 3. A number is never reused.")
    conversation: AConversation = resolved(fields.conversation, "The Conversation that owns it.")
    status: RunStatus = field("Where it is in its lifecycle.")
    paused_by: PauseCause | None = field("Who paused it. Null unless it is PAUSED.")
    goal: str | None = long(_stored.goal, "What it set out to do.")
    summary: str | None = long(_stored.summary, "What `completeRun` said of the result.")
    end_reason: str | None = long(_stored.end_reason, "Why it failed, or was cancelled or abandoned.")
    approval_policy: ApprovalPolicy = field("Who decides its approvals.")
    metadata: JSON = long(_stored.metadata, METADATA)
    continued_from: ARun | None = resolved(
        fields.continued_from, "The earlier Run that it follows up, unless that one was deleted."
    )
    originating_message_id: str | None = field("Your id for the chat message that led to it.")
    created_at: datetime = field("When it was created.")
    updated_at: datetime = field("When its status last changed.")
    completed_at: datetime | None = field("When it ended, in whichever way. Null while it is live.")
    members: list[Member] = resolved(
        fields.roster, "The coordinator, then the current workers as they were mapped."
    )
    view: RunView = resolved(fields.view, "Its progress, from one snapshot.")
    sessions = paged(
        sessions.OF_RUN,
        Connection[ASession],
        "Every Session mapped to it, subagents and replaced workers too.",
    )
    turns = paged(turns.OF_RUN, Connection[ATurn], "Its Turns, oldest first.")
    tasks = paged(tasks.OF_RUN, Connection[ATask], "Its task board, oldest first.")

    @column_field(description="One of its tasks, or null.")
    @staticmethod
    def task(
        rows: Rows, context: Context, task_id: Annotated[str, argument("The task's id.")]
    ) -> Column[ATask | None]:
        return fields.in_run(tasks.BY_ID, rows, context, task_id, "taskId")

    @column_field(description="One of its messages, or null.")
    @staticmethod
    def message(
        rows: Rows, context: Context, message_id: Annotated[str, argument("The message's id.")]
    ) -> Column[AMessage | None]:
        return fields.in_run(messages.BY_ID, rows, context, message_id, "messageId")

    @column_field(description="One of its approvals, or null.")
    @staticmethod
    def approval(
        rows: Rows, context: Context, approval_id: Annotated[str, argument("The approval's id.")]
    ) -> Column[AnApproval | None]:
        return fields.in_run(approvals.BY_ID, rows, context, approval_id, "approvalId")

    @column_field(description="Its messages, oldest first. They stay readable after it ends.")
    @staticmethod
    def messages(
        rows: Rows,
        context: Context,
        first: First = None,
        after: After = None,
        last: Last = None,
        before: Before = None,
        to_member_id: Annotated[str | None, argument("Only messages to this member.")] = None,
        unread_only: Annotated[bool, argument("Only messages that are still unread.")] = False,
    ) -> Column[Connection[AMessage]]:
        listing = messages.UNREAD_OF_RUN if unread_only else messages.OF_RUN
        to_member_id = inputs.optional_identifier(to_member_id, "toMemberId")
        return paging.pages(
            context, listing, rows, Paging(first, after, last, before), to_member_id=to_member_id
        )

    @column_field(description="Its approval requests, oldest first.")
    @staticmethod
    def approvals(
        rows: Rows,
        context: Context,
        first: First = None,
        after: After = None,
        last: Last = None,
        before: Before = None,
        status: Annotated[ApprovalStatus | None, argument("Only requests in this status.")] = None,
    ) -> Column[Connection[AnApproval]]:
        return paging.pages(
            context, approvals.OF_RUN, rows, Paging(first, after, last, before), status=status
        )
