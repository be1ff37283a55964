"""What the model remembers, and what follows from it. It shares no code with the product."""

from dataclasses import dataclass, field

LIVE = ("STARTING", "RUNNING", "PAUSED")
OPEN = ("PENDING", "IN_PROGRESS")
COORDINATOR = "coordinator"
BACK_OFF = (60, 300)


@dataclass(eq=False)
class Message:
    # The product names its own notices.
    id: str | None
    sender: str
    to: str
    read: bool = False


@dataclass(eq=False)
class Task:
    id: str
    owner: str | None
    blocked_by: list[str]
    status: str = "PENDING"
    output: str | None = None


@dataclass(eq=False)
class Approval:
    id: str
    member: str
    task: Task | None
    content: str
    status: str = "PENDING"


@dataclass(eq=False)
class Member:
    id: str
    session: "Session"
    failed_wakes: int = 0
    due: float = 0


@dataclass(eq=False)
class Turn:
    id: str
    session: "Session"
    run: "Run"
    status: str = "QUEUED"
    lease: int | None = None
    expires: float | None = None
    finished_by_holder: bool = False
    claim: str | None = None
    attempt: int | None = None
    mail: list[Message] = field(default_factory=list)

    @property
    def active(self):
        return self.status in ("QUEUED", "RUNNING")


@dataclass(eq=False)
class Conversation:
    id: str
    title: str | None
    runs: list["Run"] = field(default_factory=list)
    runs_ever: int = 0

    @property
    def live_run(self):
        return next((run for run in self.runs if run.live), None)


@dataclass(eq=False)
class Session:
    id: str
    conversation: Conversation
    role: str = "COORDINATOR"
    run: "Run | None" = None
    member_id: str | None = COORDINATOR
    replaced: bool = False
    turns: dict[str, Turn] = field(default_factory=dict)
    last_started: dict["Run", Turn] = field(default_factory=dict)

    @property
    def active_turns(self):
        return [turn for turn in self.turns.values() if turn.active]

    def is_in(self, run):
        return self.run is run or (self.run is None and self.conversation is run.conversation)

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


@dataclass(eq=False)
class Run:
    id: str
    conversation: Conversation
    number: int
    status: str
    policy: str
    origin: str | None
    predecessor: "Run | None"
    paused_by: str | None = None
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

    def is_blocked(self, task):
        return any(self.tasks[blocker].status in OPEN for blocker in task.blocked_by)

    def has_unfinished_work(self, member_id):
        must_decide = member_id == COORDINATOR and self.policy == "COORDINATOR" and self.pending_approvals
        return must_decide or any(
            task.owner == member_id and not self.is_blocked(task) for task in self.open_tasks
        )

    def can_wake(self, member, now):
        has_budget = member.failed_wakes <= len(BACK_OFF) and member.due <= now
        return (
            self.status == "RUNNING"
            and self.unread(member.id)
            and has_budget
            and not member.session.active_turns
        )

    def member_status(self, member):
        turn = member.session.last_started.get(self)
        return {"RUNNING": "WORKING", "FAILED": "FAILED"}.get(turn and turn.status, "IDLE")

    def blockers(self):
        found = {
            "ACTIVE_TURNS": self.active_turns,
            "OPEN_TASKS": self.open_tasks,
            "UNREAD_MESSAGES": self.unread(),
            "PENDING_APPROVALS": self.pending_approvals,
        }
        return [name for name, items in found.items() if items]

    def phase(self):
        if self.status != "RUNNING":
            return self.status if self.live else "ENDED"
        phases = {
            "FINALIZING": self.tasks and not self.open_tasks,
            # A subagent works for the member that spawned it.
            "MEMBERS_WORKING": any(turn.status == "RUNNING" for turn in self.turns),
            "AWAITING_APPROVAL": self.pending_approvals,
            "DISPATCHING": self.unread(),
            "WAITING": self.open_tasks,
            "COORDINATING": True,
        }
        return next(name for name, fits in phases.items() if fits)
