"""What the model remembers, and what follows from it. It shares no code with the product."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

LIVE = ("STARTING", "RUNNING", "PAUSED")
OPEN = ("PENDING", "IN_PROGRESS")
COORDINATOR = "coordinator"
REMINDERS = ("RUN_RESUMED", "TURN_FAILED", "WORKER_RESPAWNED", "WORK_REMAINS")
SECOND = timedelta(seconds=1)
BEGINNING = datetime(2030, 1, 1, tzinfo=UTC)


@dataclass
class Clock:
    now: datetime = BEGINNING

    def has_passed(self, seconds, since):
        return self.now - since >= seconds * SECOND


@dataclass(eq=False)
class Token:
    name: str
    role: str
    tenant: str | None = None
    conversation: Conversation | None = None
    turn: Turn | None = None
    maker: Token | None = None
    expires_at: datetime | None = None
    revoked: bool = False
    # The product makes these up.
    secret: str | None = None
    id: str | None = None

    @property
    def is_scoped(self):
        return bool(self.tenant or self.conversation)

    def reaches(self, conversation):
        return self.tenant in (None, conversation.tenant) and self.conversation in (None, conversation)

    def is_valid(self, clock):
        has_expired = self.expires_at and self.expires_at <= clock.now
        outlived_its_turn = self.turn and self.turn.ended_at and clock.has_passed(60, self.turn.ended_at)
        lost_its_maker = self.maker and not self.maker.is_valid(clock)
        return not (self.revoked or has_expired or outlived_its_turn or lost_its_maker)


@dataclass(eq=False)
class Message:
    # None until the model has learnt what the product called its notice.
    id: str | None
    sender: str
    from_member: str | None
    to: str
    actor: str
    sent_at: datetime
    notice: str | None = None
    # The id of the task, approval, member or Turn that a notice is about.
    about: str | None = None
    read: bool = False


@dataclass(eq=False)
class Task:
    id: str
    owner: str | None
    blocked_by: list[str]
    requires_approval: bool
    status: str = "PENDING"
    output: str | None = None


@dataclass(eq=False)
class Approval:
    id: str
    member: str
    task: Task | None
    content: str
    asked_at: datetime
    status: str = "PENDING"
    decided_by: str | None = None


@dataclass(eq=False)
class Member:
    id: str
    session: Session
    # These two mean something only while it has unread mail.
    failed_wakes: int = 0
    due_at: datetime = BEGINNING


@dataclass(eq=False)
class Turn:
    id: str
    session: Session
    run: Run
    created_at: datetime
    status: str = "QUEUED"
    started_at: datetime | None = None
    ended_at: datetime | None = None
    lease_seconds: int | None = None
    lease_expires_at: datetime | None = None
    holder_role: str | None = None
    finished_by_holder: bool = False
    # The rest is only for a wake.
    claim: tuple | None = None
    attempt: int | None = None
    mail: list[Message] = field(default_factory=list)
    saw_a_pause: bool = False

    @property
    def active(self):
        return self.status in ("QUEUED", "RUNNING")

    @property
    def key(self):
        return {"sessionId": self.session.id, "turnId": self.id}

    @property
    def stop_reason(self):
        if self.active and not self.run.live:
            return "RUN_ENDED"
        return "RUN_PAUSED" if self.active and self.run.paused_by in ("USER", "COORDINATOR") else None


@dataclass(eq=False)
class Conversation:
    id: str
    created_at: datetime
    title: str | None
    labels: list[str]
    tenant: str | None
    runs: list[Run] = field(default_factory=list)
    runs_ever: int = 0

    @property
    def live_run(self):
        return next((run for run in self.runs if run.live), None)


@dataclass(eq=False)
class Session:
    id: str
    conversation: Conversation
    agent_id: str | None
    role: str = "COORDINATOR"
    run: Run | None = None
    member_id: str | None = COORDINATOR
    # Only a subagent has one.
    parent: Session | None = None
    replaced_by: Session | None = None
    turns: dict[str, Turn] = field(default_factory=dict)

    @property
    def active_turns(self):
        return [turn for turn in self.turns.values() if turn.active]

    @property
    def top(self):
        """The coordinator's or worker's Session that it works for."""
        return self.parent.top if self.parent else self

    def is_below(self, other):
        return self.parent is not None and (self.parent is other or self.parent.is_below(other))

    def is_in(self, run):
        return self.run is run or (self.run is None and self.conversation is run.conversation)

    def is_current_in(self, run):
        return self.is_in(run) and not self.top.replaced_by

    def ownership(self, selected=None):
        """(the Run's id, the source), or (None, the reason)."""
        conversation = self.conversation
        if self.active_turns:
            return self.active_turns[0].run.id, "ACTIVE_TURN"
        if self.run:
            return self.run.id, "EXACT_MAPPING"
        if selected:
            return selected, "SELECTED_RUN"
        if conversation.live_run:
            return conversation.live_run.id, "LIVE_RUN"
        if conversation.runs and conversation.runs_ever == 1:
            return conversation.runs[0].id, "ONLY_RUN"
        return None, "SELECTION_REQUIRED" if conversation.runs else "NO_RUN"


@dataclass
class Idleness:
    # Since when the Run has been idle, and whether a watchdog has seen that last long enough.
    since: datetime | None = None
    noticed: bool = False
    # The RUN_IDLE by which the coordinator has been told.
    notice: Message | None = None


@dataclass(eq=False)
class Run:
    id: str
    conversation: Conversation
    clock: Clock
    number: int
    status: str
    policy: str
    origin: str | None
    predecessor: Run | None
    retry_delays: list[int]
    wake_budget: int
    created_at: datetime
    status_changed_at: datetime
    last_event_at: datetime
    paused_by: str | None = None
    wakes_in_a_row: int = 0
    idleness: Idleness = field(default_factory=Idleness)
    metadata: dict = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    turns: list[Turn] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    tasks: dict[str, Task] = field(default_factory=dict)
    approvals: dict[str, Approval] = field(default_factory=dict)

    @property
    def live(self):
        return self.status in LIVE

    @property
    def active_turns(self):
        return [turn for turn in self.turns if turn.active]

    @property
    def open_tasks(self):
        return [task for task in self.tasks.values() if task.status in OPEN]

    @property
    def pending_approvals(self):
        return [approval for approval in self.approvals.values() if approval.status == "PENDING"]

    def unread(self, member_id=None):
        return [each for each in self.messages if not each.read and member_id in (None, each.to)]

    def blocking_mail(self):
        """These two notices only tell a member to stop waiting, and so keep no Run from completing."""
        return [
            each for each in self.unread() if each.notice not in ("APPROVAL_CANCELLED", "SUBAGENT_FAILED")
        ]

    def is_blocked(self, task):
        return any(self.tasks[blocker].status in OPEN for blocker in task.blocked_by)

    def has_unfinished_work(self, member_id):
        must_decide = member_id == COORDINATOR and self.policy == "COORDINATOR" and self.pending_approvals
        return must_decide or any(
            task.owner == member_id and not self.is_blocked(task) for task in self.open_tasks
        )

    def is_exhausted(self, member):
        return bool(self.unread(member.id)) and member.failed_wakes > len(self.retry_delays)

    def is_still(self):
        """No active Turn, no unread mail and nothing for a user to decide, but for RUN_IDLE and its wake."""
        notice = self.idleness.notice
        return (
            self.status == "RUNNING"
            and all(turn.mail == [notice] for turn in self.active_turns)
            and all(message is notice for message in self.unread())
            and not (self.policy == "USER" and self.pending_approvals)
        )
