"""What the writers send. They share one picture of a few Conversations, which is always a little stale."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

from .journal import Fact, Operation

CONVERSATIONS = 6
OPERATIONS_PER_CONVERSATION = 600
# A deleted Conversation takes its evidence along, so most are only left behind.
DELETE_EVERY = 8
MEMBERS = ("coordinator", "writer", "tester")
_ENDINGS = {
    "completeRun": "COMPLETED",
    "failRun": "FAILED",
    "cancelRun": "CANCELLED",
    "abandonRun": "ABANDONED",
}


@dataclass
class Run:
    id: str
    message_id: str
    members: dict[str, str]
    status: str
    tasks: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    approvals: list[str] = field(default_factory=list)


@dataclass
class Conversation:
    id: str
    doomed: bool
    operations: int = 0
    runs: list[Run] = field(default_factory=list)
    turns: list[tuple[str, str, str]] = field(default_factory=list)


Planned = tuple[Operation, Callable[[], object] | None]
"""An operation, and what the writers learn if it succeeds."""


class Workload:
    def __init__(self, random: Random, on_conversation: Callable[[str], None]) -> None:
        self._random = random
        self._on_conversation = on_conversation
        self._numbers, self._births = itertools.count(1), itertools.count(1)
        self._open: list[Conversation] = []
        self._vacancies = CONVERSATIONS

    def next(self) -> Planned | None:
        """None while the first Conversation is still being created."""
        if self._vacancies:
            self._vacancies -= 1
            return self._create_conversation()
        if not self._open:
            return None
        conversation = self._random.choice(self._open)
        conversation.operations += 1
        if conversation.operations > OPERATIONS_PER_CONVERSATION // (4 if conversation.doomed else 1):
            self._open.remove(conversation)
            self._vacancies += 1
            if conversation.doomed:
                input = {"conversationId": conversation.id, "cancelLiveRun": True}
                return Operation("deleteConversation", input, conversation.id, conversation.id), None
        return _Move(self._random, f"{next(self._numbers)}", conversation).plan()

    def _create_conversation(self) -> Planned:
        number = next(self._births)
        conversation = Conversation(f"chat-{number}", doomed=number % DELETE_EVERY == 1)

        def learn() -> None:
            self._open.append(conversation)
            self._on_conversation(conversation.id)

        input = {"conversationId": conversation.id}
        return Operation("createConversation", input, conversation.id, conversation.id, creates=True), learn


class _Move:
    """One operation on one Conversation. A method gives None if it has nothing to act on."""

    run: Run

    def __init__(self, random: Random, number: str, conversation: Conversation) -> None:
        self.random, self.number, self.conversation = random, number, conversation
        self.member = random.choice(MEMBERS)

    def plan(self) -> Planned:
        runs = self.conversation.runs
        if not runs or (runs[-1].status in _ENDINGS.values() and self.chance(0.5)):
            return self.create_run()
        self.run = self.random.choice(runs[-3:]) if self.chance(0.05) else runs[-1]
        if self.run.status in ("STARTING", "PAUSED") and self.chance(0.3):
            return self.transition("startRun" if self.run.status == "STARTING" else "resumeRun", "RUNNING")
        while not (planned := self.random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))[0](self)):
            pass
        return planned

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def recent(self, items: list[Any]) -> Any:
        return self.random.choice(items[-3:]) if items else None

    def in_run(
        self, mutation: str, subject: str, *facts: Fact, creates: bool = False, **input: Any
    ) -> Operation:
        input = {"runId": self.run.id, **input}
        return Operation(mutation, input, self.conversation.id, subject, list(facts), self.run.id, creates)

    def create_run(self) -> Planned:
        runs, root = self.conversation.runs, self.conversation.id
        workers = {member: f"{member}-{self.number}" for member in MEMBERS[1:]}
        message_id = runs[-1].message_id if runs and self.chance(0.1) else f"ask-{self.number}"
        status = "STARTING" if self.chance(0.3) else "RUNNING"
        run = self.run = Run(f"run-{self.number}", message_id, {"coordinator": root, **workers}, status)
        return self.in_run(
            "createRun",
            run.id,
            *(("mapping", run.id, session) for session in run.members.values()),
            creates=True,
            conversationId=root,
            originatingMessageId=message_id,
            continuedFromRunId=runs[-1].id if runs else None,
            starting=status == "STARTING",
            workers=[{"sessionId": session, "memberId": member} for member, session in workers.items()],
        ), lambda: runs.append(run)

    def map_worker(self) -> Planned:
        """A respawn, a new member, or a grab at a member id or a Session that is taken."""
        run, member, session = self.run, self.random.choice(MEMBERS[1:]), f"worker-{self.number}"
        kind = self.random.choice(["respawn", "respawn", "new", "taken member", "taken Session"])
        if kind in ("new", "taken Session"):
            member = f"member-{self.number}"
        if kind == "taken Session":
            session = self.recent(self.conversation.runs).members[self.member]
        replaced = run.members[member] if kind == "respawn" else None
        worker = {"sessionId": session, "memberId": member, "replacesSessionId": replaced}
        fact = ("mapping", run.id, session)
        operation = self.in_run("mapWorkerSessions", session, fact, creates=True, workers=[worker])
        return operation, lambda: run.members.update({member: session})

    def map_subagent(self) -> Planned:
        session, parent = f"subagent-{self.number}", self.run.members[self.member]
        fact = ("mapping", self.run.id, session)
        input = {"sessionId": session, "parentSessionId": parent}
        return self.in_run("mapSubagentSession", session, fact, creates=True, **input), None

    def transition(self, mutation: str, status: str) -> Planned:
        run = self.run
        if mutation in _ENDINGS:
            operation = self.in_run(mutation, run.id, ("run", run.id, status))
        else:
            operation = self.in_run(mutation, run.id, requestId=self.number)
        return operation, lambda: setattr(run, "status", status)

    def pause_or_resume(self) -> Planned:
        return self.transition(*self.random.choice([("pauseRun", "PAUSED"), ("resumeRun", "RUNNING")]))

    def end_run(self) -> Planned:
        return self.transition(*self.random.choice(list(_ENDINGS.items())))

    def delete_run(self) -> Planned:
        self.run = self.recent(self.conversation.runs)
        runs, run = self.conversation.runs, self.run
        return self.in_run("deleteRun", run.id), lambda: run in runs and runs.remove(run)

    def on_conversation(self, mutation: str, **input: Any) -> Operation:
        root = self.conversation.id
        input = {"conversationId": root, "requestId": self.number, **input}
        return Operation(mutation, input, root, root, [("request", root, self.number)])

    def rename(self) -> Planned:
        return self.on_conversation("updateConversation", title=self.number), None

    def recover(self) -> Planned:
        return self.on_conversation("recoverConversation"), lambda: setattr(self.run, "status", "PAUSED")

    def open_turn(self) -> Planned:
        session, turn_id = self.run.members[self.member], f"turn-{self.number}"
        mutation = "queueTurn" if self.chance(0.25) else "startTurn"
        lease = {"leaseSeconds": 1} if mutation == "startTurn" else {}
        fact = ("turn", self.run.id, turn_id)
        operation = self.in_run(
            mutation, turn_id, fact, creates=True, sessionId=session, turnId=turn_id, **lease
        )
        return operation, lambda: self.conversation.turns.append((self.run.id, session, turn_id))

    def continue_turn(self) -> Planned | None:
        turns = self.conversation.turns
        if not turns:
            return None
        mutation = self.random.choices(["finishTurn", "heartbeatTurn", "startTurn"], [6, 1, 1])[0]
        run_id, session, turn_id = turns.pop(0) if mutation == "finishTurn" else turns[0]
        input, facts = {"sessionId": session, "turnId": turn_id}, []
        if mutation == "finishTurn":
            input["outcome"] = self.random.choices(["COMPLETED", "FAILED", "CANCELLED"], [4, 1, 1])[0]
            facts.append(("turn status", turn_id, input["outcome"]))
        elif mutation == "startTurn":
            input |= {"runId": run_id, "leaseSeconds": 1}
        return Operation(mutation, input, self.conversation.id, turn_id, facts, run_id), None

    def claim(self) -> Planned:
        claim_id = f"claim-{self.number}"
        operation = self.in_run("claimWakes", claim_id, claimId=claim_id, limit=2, leaseSeconds=1)
        if self.chance(0.3):
            del operation.input["runId"]

        def learn() -> None:
            # A wake in another Conversation is left to lapse.
            for turn in (wake["turn"] for wake in (operation.payload or {})["wakes"]):
                if turn["run"]["runId"] == self.run.id:
                    self.conversation.turns.append(
                        (self.run.id, turn["session"]["sessionId"], turn["turnId"])
                    )

        return operation, learn

    def send(self) -> Planned:
        message_id = f"message-{self.number}"
        input = {"messageId": message_id, "toMemberId": self.member, "text": f"Text {self.number}"}
        mutation = "sendGroupMessage" if self.chance(0.3) else "sendMessage"
        if mutation == "sendMessage":
            input["fromMemberId"] = MEMBERS[MEMBERS.index(self.member) - 1]
        operation = self.in_run(
            mutation, message_id, ("message", message_id, input["text"]), creates=True, **input
        )
        return operation, lambda: self.run.messages.append(message_id)

    def acknowledge(self) -> Planned | None:
        if message_id := self.recent(self.run.messages):
            return self.in_run(
                "acknowledgeMessages", message_id, ("read", message_id), messageIds=[message_id]
            ), None
        return None

    def create_task(self) -> Planned:
        task_id, blockers = f"task-{self.number}", self.run.tasks[-1:] if self.chance(0.3) else []
        task = {"taskId": task_id, "subject": "Work", "ownerMemberId": self.member, "blockedBy": blockers}
        operation = self.in_run(
            "createTasks", task_id, ("task", self.run.id, task_id), creates=True, tasks=[task]
        )
        return operation, lambda: self.run.tasks.append(task_id)

    def update_task(self) -> Planned | None:
        if not (task_id := self.recent(self.run.tasks)):
            return None
        status = self.random.choice(["PENDING", "IN_PROGRESS", "IN_PROGRESS", "COMPLETED", "CANCELLED"])
        facts = [("task status", task_id, status)] if status in ("COMPLETED", "CANCELLED") else []
        return self.in_run(
            "updateTask", task_id, *facts, taskId=task_id, status=status, requestId=self.number
        ), None

    def request_approval(self) -> Planned:
        approval_id = f"approval-{self.number}"
        input = {"approvalId": approval_id, "memberId": self.member, "title": "Plan", "content": "Steps"}
        task_id, fact = self.recent(self.run.tasks), ("approval", self.run.id, approval_id)
        operation = self.in_run("requestApproval", approval_id, fact, creates=True, taskId=task_id, **input)
        return operation, lambda: self.run.approvals.append(approval_id)

    def settle_approval(self) -> Planned | None:
        if not (approval_id := self.recent(self.run.approvals)):
            return None
        mutation, status, input = self.random.choice(_SETTLEMENTS)
        fact = ("approval status", approval_id, status)
        return self.in_run(mutation, approval_id, fact, approvalId=approval_id, **input), None


_SETTLEMENTS: list[tuple[str, str, dict[str, Any]]] = [
    ("decideApproval", "APPROVED", {"decision": "APPROVE"}),
    ("decideApproval", "CHANGES_REQUESTED", {"decision": "REQUEST_CHANGES", "feedback": "Shorter"}),
    ("cancelApproval", "CANCELLED", {}),
]
_WEIGHTS: dict[Callable[[_Move], Planned | None], float] = {
    _Move.create_run: 2,
    _Move.map_worker: 6,
    _Move.map_subagent: 3,
    _Move.pause_or_resume: 3,
    _Move.end_run: 3,
    _Move.delete_run: 0.7,
    _Move.rename: 3,
    _Move.recover: 0.7,
    _Move.open_turn: 10,
    _Move.continue_turn: 22,
    _Move.claim: 6,
    _Move.send: 14,
    _Move.acknowledge: 4,
    _Move.create_task: 7,
    _Move.update_task: 9,
    _Move.request_approval: 5,
    _Move.settle_approval: 5,
}
