"""One operation on one Conversation, and who makes it."""

from collections.abc import Callable
from random import Random
from typing import Any

from . import mutations
from .journal import Author, Fact, Operation
from .picture import MEMBERS, TENANTS, Conversation, Holder, Run

# Of the operations that a Turn can make, and of all.
AS_TURN_CHANCE = 0.6
INTRUSION_CHANCE = 0.02

_ENDINGS = {
    "completeRun": "COMPLETED",
    "failRun": "FAILED",
    "cancelRun": "CANCELLED",
    "abandonRun": "ABANDONED",
}

Planned = tuple[Operation, Callable[[], object] | None]
"""An operation, and what the writers learn if it succeeds."""


def hand_out_wakes(claim: Operation, conversations: list[Conversation]) -> None:
    """A wake in a Conversation that was left behind is left to lapse."""
    for wake in claim.wakes:
        turn = wake["turn"]
        for conversation in conversations:
            if conversation.id == turn["run"]["conversation"]["conversationId"]:
                conversation.holders.append(
                    Holder(turn["runId"], turn["sessionId"], turn["turnId"], wake["memberId"])
                )


class Move:
    """A method gives None if it has nothing to act on."""

    run: Run

    def __init__(
        self, random: Random, number: str, conversation: Conversation, others: list[Conversation]
    ) -> None:
        self.random, self.number, self.conversation, self.others = random, number, conversation, others
        self.holder = self._choose_holder() if self.chance(AS_TURN_CHANCE) else None
        self.member = self.holder.member_id if self.holder else random.choice(MEMBERS)

    def _choose_holder(self) -> Holder | None:
        if self.chance(0.15):
            return self.recent(self.conversation.former_holders)
        home = (
            self.random.choice(self.others or [self.conversation]) if self.chance(0.08) else self.conversation
        )
        return self.recent(home.holders)

    def plan(self) -> Planned:
        operation, learn = self._choose()
        if operation.mutation != "deleteRun" and self.chance(0.7):
            operation.tenant = self.conversation.tenant
        if not operation.secret and "runId" in operation.input and self.chance(INTRUSION_CHANCE):
            operation.tenant = self.random.choice(
                [each for each in TENANTS[1:] if each != self.conversation.tenant]
            )
            operation.intrudes = True
        return operation, learn

    def _choose(self) -> Planned:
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

    def recent_own(self, items: list[tuple[str, str]]) -> str | None:
        return self.recent([key for key, member in items if member == self.member])

    def in_run(
        self, mutation: str, subject: str, *facts: Fact, creates: bool = False, **input: Any
    ) -> Operation:
        input = {"runId": self.run.id, **input}
        operation = Operation(
            mutation, input, self.conversation.id, subject, list(facts), self.run.id, creates
        )
        holder = self.holder
        is_root = holder and holder.session_id == self.conversation.id
        if holder and (
            mutation in mutations.OF_ANY_TURN or (is_root and mutation in mutations.OF_ROOTS_TURN)
        ):
            self._sign(operation, holder)
            operation.author = Author(holder.run_id, holder.turn_id)
            if not operation.secret:
                input["asTurn"] = holder.key
        return operation

    def _sign(self, operation: Operation, holder: Holder) -> None:
        """With its Turn token if it has one, and else with its pool's."""
        operation.role = "admin" if holder.member_id == MEMBERS[0] else "worker"
        operation.secret = holder.secrets.get(operation.mutation)
        if operation.mutation == "heartbeatTurn":
            operation.secret = self.recent(list(holder.secrets.values()))

    def holding(self, mutation: str, holder: Holder, *facts: Fact, **input: Any) -> Operation:
        operation = Operation(
            mutation, input, self.conversation.id, holder.turn_id, list(facts), holder.run_id
        )
        self._sign(operation, holder)
        if operation.secret or mutation == "heartbeatTurn":
            operation.author = Author(holder.run_id, holder.turn_id)
        return operation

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
            workers=[
                {"sessionId": key, "memberId": member, "agentId": member} for member, key in workers.items()
            ],
            retryDelaysSeconds=[0, 1],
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
        worker = {"sessionId": session, "memberId": member, "agentId": member, "replacesSessionId": replaced}
        fact = ("mapping", run.id, session)
        operation = self.in_run("mapWorkerSessions", session, fact, creates=True, workers=[worker])
        return operation, lambda: run.members.update({member: session})

    def map_subagent(self) -> Planned:
        session = f"subagent-{self.number}"
        parent = self.holder.session_id if self.holder else self.run.members[self.member]
        fact, input = ("mapping", self.run.id, session), {"sessionId": session, "parentSessionId": parent}
        operation = self.in_run("mapSubagentSession", session, fact, creates=True, **input)
        return operation, lambda: self.run.subagents.append((session, self.member))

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
        """A holder opens one for a subagent, and otherwise the back end for a member."""
        session = self.recent_own(self.run.subagents) if self.holder else None
        if session is None:
            self.holder, self.member = None, self.random.choice(MEMBERS)
        holder = Holder(
            self.run.id, session or self.run.members[self.member], f"turn-{self.number}", self.member
        )
        mutation = "queueTurn" if self.chance(0.2) else "startTurn"
        lease = {"leaseSeconds": 1} if mutation == "startTurn" else {}
        fact = ("turn", self.run.id, holder.turn_id)
        operation = self.in_run(mutation, holder.turn_id, fact, creates=True, **holder.key, **lease)
        return operation, lambda: self.conversation.holders.append(holder)

    def start_again(self) -> Planned | None:
        """It starts a QUEUED Turn, and repeats the start of any other."""
        if not (holder := self.recent(self.conversation.holders)):
            return None
        input = {"runId": holder.run_id, "leaseSeconds": 1, **holder.key}
        return Operation("startTurn", input, self.conversation.id, holder.turn_id, run_id=holder.run_id), None

    def heartbeat(self) -> Planned | None:
        holder = self.recent(
            self.conversation.former_holders if self.chance(0.2) else self.conversation.holders
        )
        return (self.holding("heartbeatTurn", holder, **holder.key), None) if holder else None

    def finish_turn(self) -> Planned | None:
        """The longest held first. One or two are left, so that there is someone to write."""
        holders = self.conversation.holders
        if len(holders) < self.random.choice([1, 2, 3, 3]):
            return None
        self.conversation.former_holders.append(holder := holders.pop(0))
        outcome = self.random.choices(["COMPLETED", "FAILED", "CANCELLED"], [4, 1, 1])[0]
        fact = ("turn status", holder.turn_id, outcome)
        return self.holding("finishTurn", holder, fact, **holder.key, outcome=outcome), None

    def create_token(self) -> Planned | None:
        if not (holder := self.recent(self.conversation.holders)):
            return None
        mutation = self.random.choice(
            ["sendMessage", "sendMessage", "finishTurn", "createTasks", "updateTask"]
        )
        role = "COORDINATOR" if holder.member_id == MEMBERS[0] else "WORKER"
        name = mutations.token_name(mutation, "turn", self.conversation.tenant)
        operation = self.holding("createToken", holder, role=role, name=name, turn=holder.key)
        return operation, lambda: holder.secrets.update({mutation: (operation.payload or {})["secret"]})

    def claim(self) -> Planned:
        claim_id = f"claim-{self.number}"
        operation = self.in_run("claimWakes", claim_id, claimId=claim_id, limit=2, leaseSeconds=1)
        if self.chance(0.3):
            del operation.input["runId"]
        return operation, lambda: hand_out_wakes(operation, self.others)

    def send(self) -> Planned:
        message_id, to = f"message-{self.number}", self.random.choice(MEMBERS)
        input = {"messageId": message_id, "toMemberId": to, "text": f"Text {self.number}"}
        mutation = "sendGroupMessage" if not self.holder and self.chance(0.5) else "sendMessage"
        if mutation == "sendMessage":
            input["fromMemberId"] = self.member
        operation = self.in_run(
            mutation, message_id, ("message", message_id, input["text"]), creates=True, **input
        )
        return operation, lambda: self.run.messages.append((message_id, to))

    def acknowledge(self) -> Planned | None:
        if message_id := self.recent_own(self.run.messages):
            return self.in_run(
                "acknowledgeMessages", message_id, ("read", message_id), messageIds=[message_id]
            ), None
        return None

    def create_task(self) -> Planned:
        task_id = f"task-{self.number}"
        blockers = [key for key, _ in self.run.tasks[-1:] if self.chance(0.3)]
        task = {"taskId": task_id, "subject": "Work", "ownerMemberId": self.member, "blockedBy": blockers}
        operation = self.in_run(
            "createTasks", task_id, ("task", self.run.id, task_id), creates=True, tasks=[task]
        )
        return operation, lambda: self.run.tasks.append((task_id, self.member))

    def update_task(self) -> Planned | None:
        if not (task_id := self.recent_own(self.run.tasks)):
            return None
        status = self.random.choice(["PENDING", "IN_PROGRESS", "IN_PROGRESS", "COMPLETED", "CANCELLED"])
        facts = [("task status", task_id, status)] if status in ("COMPLETED", "CANCELLED") else []
        return self.in_run(
            "updateTask", task_id, *facts, taskId=task_id, status=status, requestId=self.number
        ), None

    def request_approval(self) -> Planned:
        approval_id = f"approval-{self.number}"
        input = {"approvalId": approval_id, "memberId": self.member, "title": "Plan", "content": "Steps"}
        task_id, fact = self.recent_own(self.run.tasks), ("approval", self.run.id, approval_id)
        operation = self.in_run("requestApproval", approval_id, fact, creates=True, taskId=task_id, **input)
        return operation, lambda: self.run.approvals.append((approval_id, self.member))

    def settle_approval(self) -> Planned | None:
        if not (approval_id := self.recent_own(self.run.approvals)):
            return None
        mutation, status, input = self.random.choice(_SETTLEMENTS)
        fact = ("approval status", approval_id, status)
        return self.in_run(mutation, approval_id, fact, approvalId=approval_id, **input), None


_SETTLEMENTS: list[tuple[str, str, dict[str, Any]]] = [
    ("decideApproval", "APPROVED", {"decision": "APPROVE"}),
    ("decideApproval", "CHANGES_REQUESTED", {"decision": "REQUEST_CHANGES", "feedback": "Shorter"}),
    ("cancelApproval", "CANCELLED", {}),
]
_WEIGHTS: dict[Callable[[Move], Planned | None], float] = {
    Move.create_run: 2,
    Move.map_worker: 4,
    Move.map_subagent: 3,
    Move.pause_or_resume: 2,
    Move.end_run: 2.5,
    Move.delete_run: 0.7,
    Move.rename: 2,
    Move.recover: 0.5,
    Move.open_turn: 10,
    Move.start_again: 2,
    Move.heartbeat: 9,
    Move.finish_turn: 20,
    Move.create_token: 10,
    Move.claim: 4,
    Move.send: 24,
    Move.acknowledge: 4,
    Move.create_task: 7,
    Move.update_task: 9,
    Move.request_approval: 4,
    Move.settle_approval: 5,
}
