"""What the client gives and takes. A field has the name of the schema's, in snake case.

A record is the only statement of its shape: `shapes.py` derives from it the fields to ask for. `Annotated` gives the
path to a value that lies beneath another field.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal

Json = dict[str, Any]

ApprovalDecision = Literal["APPROVE", "REQUEST_CHANGES"]
ApprovalPolicy = Literal["COORDINATOR", "USER", "AUTOMATIC"]
ApprovalStatus = Literal["PENDING", "APPROVED", "CHANGES_REQUESTED", "SUPERSEDED", "CANCELLED"]
MessageSender = Literal["USER", "MEMBER", "SYSTEM"]
PauseCause = Literal["USER", "COORDINATOR", "RECOVERY", "BUDGET"]
Role = Literal["READER", "USER", "WORKER", "COORDINATOR", "ADMIN"]
RunOrder = Literal["CREATED", "ENDED", "ACTIVITY"]
RunStatus = Literal["STARTING", "RUNNING", "PAUSED", "COMPLETED", "FAILED", "CANCELLED", "ABANDONED"]
StopReason = Literal["RUN_PAUSED", "RUN_ENDED"]
TaskStatus = Literal["PENDING", "IN_PROGRESS", "COMPLETED", "CANCELLED"]
TurnOutcome = Literal["COMPLETED", "FAILED", "CANCELLED"]
TurnStatus = Literal["QUEUED", "RUNNING", "COMPLETED", "FAILED", "CANCELLED", "STALE"]


@dataclass(frozen=True, slots=True)
class NewWorker:
    member_id: str
    # A Worker routes wakes by it. By default it is the member id.
    agent_id: str | None = None
    session_id: str | None = None
    title: str | None = None
    metadata: Json | None = None
    replaces_session_id: str | None = None


@dataclass(frozen=True, slots=True)
class NewTask:
    subject: str
    task_id: str | None = None
    description: str | None = None
    owner_member_id: str | None = None
    blocked_by: list[str] | None = None
    requires_approval: bool = False
    metadata: Json | None = None


@dataclass(frozen=True, slots=True)
class Conversation:
    conversation_id: str
    title: str | None
    labels: list[str]
    metadata: Json
    tenant: str | None
    live_run_id: Annotated[str | None, "liveRun.runId"]
    run_count: int
    last_event_sequence: int
    created_at: datetime


@dataclass(frozen=True, slots=True)
class Run:
    run_id: str
    conversation_id: Annotated[str, "conversation.conversationId"]
    number: int
    status: RunStatus
    paused_by: PauseCause | None
    goal: str | None
    summary: str | None
    end_reason: str | None
    continued_from_run_id: Annotated[str | None, "continuedFrom.runId"]
    metadata: Json
    created_at: datetime
    completed_at: datetime | None


@dataclass(frozen=True, slots=True)
class Task:
    task_id: str
    subject: str
    description: str | None
    owner_member_id: str | None
    status: TaskStatus
    blocked_by: list[str]
    requires_approval: bool
    output: str | None
    metadata: Json


@dataclass(frozen=True, slots=True)
class Approval:
    approval_id: str
    member_id: str
    task_id: str | None
    title: str
    content: str
    status: ApprovalStatus
    feedback: str | None
    decided_by: str | None
    metadata: Json


@dataclass(frozen=True, slots=True)
class Message:
    message_id: str
    sender: MessageSender
    from_member_id: str | None
    text: str
    metadata: Json

    @property
    def notice(self) -> str | None:
        """Why Runroster itself sent it, such as TASK_READY. Nobody else's metadata can pass for a notice."""
        return self.metadata.get("notice") if self.sender == "SYSTEM" else None


@dataclass(frozen=True, slots=True)
class TurnState:
    run_id: str
    session_id: str
    turn_id: str
    status: TurnStatus
    stop_reason: StopReason | None
    lease_expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class Wake:
    run_id: Annotated[str, "turn.runId"]
    session_id: Annotated[str, "turn.sessionId"]
    turn_id: Annotated[str, "turn.turnId"]
    member_id: str
    agent_id: str | None
    attempt: int
    messages: list[Message]


@dataclass(frozen=True, slots=True)
class Event:
    sequence: int
    # Later servers may add kinds.
    kind: str
    run_id: Annotated[str | None, "run.runId"]
    session_id: Annotated[str | None, "session.sessionId"]
    actor: str
    details: Json
    created_at: datetime


@dataclass(frozen=True, slots=True)
class Token:
    token_id: str
    secret: str = field(repr=False)
    expires_at: datetime | None
