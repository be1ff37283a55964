"""Random writes. Most fit the model's state, so that Runs get deep. The rest use stale, foreign or taken ids."""

from dataclasses import dataclass

from .state import COORDINATOR

WORKERS = ("writer", "tester")
# Time passes in steps of 61 s, so no deadline comes within 50 s of the model's clock, however slow the machine.
TICK = 61
LEASES = (120, 600)


@dataclass
class Write:
    name: str
    input: dict
    role: str = "coordinator"


def write(name, role="coordinator", /, **input):
    """Arguments that are None are left out."""
    return Write(name, {key: value for key, value in input.items() if value is not None}, role)


class Moves:
    """Each move gives a Write, or None if there is nothing to act on."""

    def __init__(self, world):
        self.world, self.sent = world, []
        self.used = {
            kind: []
            for kind in ("chat", "run", "session", "ask", "turn", "message", "task", "plan", "request")
        }

    def draw(self, random, groups):
        self.random, self.run = random, None
        while not (self.run and (move := self._choose(groups)())):
            self.run = self._pick_run()
            if not self.run:
                move = self.create_run() if self.world.conversations else self.create_conversation()
                break
        self.sent.append(move)
        return move

    def _pick_run(self):
        runs = list(self.world.runs.values())
        return self.pick(runs if self.chance(0.12) else [run for run in runs if run.live])

    def _choose(self, groups):
        if self.run.status in ("STARTING", "PAUSED") and self.chance(0.25):
            return self.get_going
        weights = {name: weight for group in groups for name, weight in GROUPS[group].items()}
        return getattr(self, self.random.choices(list(weights), list(weights.values()))[0])

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, items):
        return self.random.choice(list(items)) if items else None

    def maybe(self, value, probability=0.5):
        return value if self.chance(probability) else None

    def new(self, kind):
        """A new id, or now and then one that was used before."""
        used = self.used[kind]
        if used and self.chance(0.08):
            return self.pick(used)
        used.append(f"{kind}-{len(used)}")
        return used[-1]

    def known(self, kind, fitting):
        """One of the fitting ids, or now and then any that was ever used."""
        return self.pick(self.used[kind]) if self.chance(0.1) else self.pick(fitting)

    def member(self):
        return "nobody" if self.chance(0.02) else self.pick(self.run.members)

    def session(self):
        if self.chance(0.1):
            return self.pick(self.used["session"] + self.used["chat"])
        return self.pick([key for key, each in self.world.sessions.items() if each.is_in(self.run)])

    def turn(self):
        anywhere = [turn for run in self.world.runs.values() for turn in run.active_turns]
        return self.pick(self.run.turns if self.chance(0.15) else self.run.active_turns or anywhere)

    def holder(self):
        turn = self.maybe(self.turn(), 0.3)
        return turn and {"sessionId": turn.session.id, "turnId": turn.id}

    def in_run(self, name, role="coordinator", /, **input):
        return write(name, role, runId=self.run.id, **input)

    def replay(self):
        return self.pick(self.sent[-6:] if self.chance(0.4) else self.sent)

    def replay_by_message(self):
        """A createRun that names its Run only by the originating message."""
        ids = {"conversationId": self.run.conversation.id, "originatingMessageId": self.run.origin}
        earlier = self.pick([each for each in self.sent if ids.items() <= each.input.items()])
        return earlier and write("createRun", **earlier.input | {"runId": None})

    def create_conversation(self):
        if len(self.world.conversations) >= 2 and self.chance(0.7):
            return None
        key = self.maybe(self.pick(self.used["session"]), 0.1) or self.new("chat")
        return write("createConversation", conversationId=key, title=self.pick([None, "A"]))

    def rename(self):
        key, request = self.run.conversation.id, self.maybe(self.new("request"))
        return write("updateConversation", conversationId=key, title=self.pick("AB"), requestId=request)

    def create_run(self):
        conversation = self.pick(self.world.conversations.values())
        members = self.random.sample(WORKERS, self.pick([0, 1, 1, 2, 2]))
        workers = {self.new("session"): member for member in members}
        return write(
            "createRun",
            conversationId=conversation.id,
            runId=self.new("run"),
            originatingMessageId=self.maybe(self.new("ask"), 0.7),
            continuedFromRunId=self.maybe(self.known("run", [run.id for run in conversation.runs])),
            starting=self.chance(0.2),
            approvalPolicy=self.pick(["COORDINATOR", "COORDINATOR", "USER", "AUTOMATIC"]),
            workers=[{"sessionId": session, "memberId": member} for session, member in workers.items()],
        )

    def map_workers(self):
        workers = {}
        for member in self.random.sample([*WORKERS, "critic"], self.pick([1, 1, 2])):
            worker = {"sessionId": self.new("session"), "memberId": member}
            holders = [
                key
                for key, each in self.world.sessions.items()
                if (each.run, each.member_id) == (self.run, member)
            ]
            if holders and self.chance(0.85):
                worker["replacesSessionId"] = self.pick(holders[-2:] if self.chance(0.2) else holders[-1:])
            workers[worker["sessionId"]] = worker
        return self.in_run("mapWorkerSessions", workers=list(workers.values()))

    def map_subagent(self):
        return self.in_run(
            "mapSubagentSession", parentSessionId=self.session(), sessionId=self.new("session")
        )

    def get_going(self):
        return self.transition("startRun" if self.run.status == "STARTING" else "resumeRun")

    def transition(self, name=None):
        name = name or self.pick(["startRun", "pauseRun", "pauseRun", "resumeRun"])
        role = "coordinator" if name == "startRun" else self.pick(["user", "coordinator"])
        return self.in_run(name, role, requestId=self.maybe(self.new("request"), 0.7))

    def complete(self):
        turn = self.maybe(self.pick(self.world.sessions[self.run.conversation.id].active_turns), 0.8)
        return self.in_run("completeRun", turnId=turn and turn.id)

    def end(self):
        return self.in_run(self.pick(["failRun", "cancelRun", "abandonRun"]))

    def recover(self):
        request = self.maybe(self.new("request"))
        return write("recoverConversation", conversationId=self.run.conversation.id, requestId=request)

    def open_turn(self):
        if self.chance(0.5) and len(self.run.active_turns) > 1:
            return None
        queued = self.maybe(self.pick([turn for turn in self.run.turns if turn.status == "QUEUED"]))
        session = self.run.conversation.id if self.chance(0.3) else self.session()
        session, turn_id = (queued.session.id, queued.id) if queued else (session, self.new("turn"))
        if not queued and self.chance(0.3):
            return self.in_run("queueTurn", sessionId=session, turnId=turn_id)
        return self.in_run(
            "startTurn", sessionId=session, turnId=turn_id, leaseSeconds=self.maybe(self.pick(LEASES))
        )

    def heartbeat(self):
        return (turn := self.turn()) and write("heartbeatTurn", sessionId=turn.session.id, turnId=turn.id)

    def finish_turn(self):
        outcome = self.pick(["COMPLETED", "COMPLETED", "COMPLETED", "FAILED", "CANCELLED"])
        return (turn := self.turn()) and write(
            "finishTurn", sessionId=turn.session.id, turnId=turn.id, outcome=outcome
        )

    def fail_wake(self):
        turn = self.pick([turn for turn in self.run.active_turns if turn.claim])
        outcome = self.pick(["FAILED", "FAILED", "CANCELLED"])
        return turn and write("finishTurn", sessionId=turn.session.id, turnId=turn.id, outcome=outcome)

    def delete_run(self):
        ended = [run.id for run in self.world.runs.values() if not run.live or self.chance(0.2)]
        return (key := self.known("run", ended)) and write("deleteRun", "admin", runId=key)

    def delete_conversation(self):
        key = self.known("chat", self.world.conversations)
        return write("deleteConversation", "admin", conversationId=key, cancelLiveRun=self.chance(0.5))

    def send(self):
        to = self.member()
        message = {"messageId": self.new("message"), "toMemberId": to, "text": "Hello"}
        if self.chance(0.4):
            return self.in_run("sendGroupMessage", "user", **message)
        return self.in_run("sendMessage", fromMemberId=self.member(), asTurn=self.holder(), **message)

    def acknowledge(self):
        keys = [each.id for each in self.run.unread() if self.chance(0.8)]
        keys += filter(None, [self.known("message", [])])
        return keys and self.in_run("acknowledgeMessages", messageIds=list(dict.fromkeys(keys)))

    def create_tasks(self):
        keys = list(dict.fromkeys(self.new("task") for _ in range(self.pick([1, 1, 2]))))
        tasks = []
        for index, key in enumerate(keys):
            candidates = (
                keys if self.chance(0.1) else [*(task.id for task in self.run.open_tasks), *keys[:index]]
            )
            blocker = self.maybe(self.known("task", candidates))
            owner = {"ownerMemberId": self.member()} if self.chance(0.8) else {}
            tasks.append(
                {"taskId": key, "subject": "Work", "blockedBy": [blocker] if blocker else [], **owner}
            )
        return self.in_run("createTasks", tasks=tasks, asTurn=self.holder())

    def task(self):
        return self.known(
            "task", self.run.tasks if self.chance(0.15) else [task.id for task in self.run.open_tasks]
        )

    def update_task(self):
        status = self.pick(
            [None, "PENDING", "IN_PROGRESS", "IN_PROGRESS", "COMPLETED", "COMPLETED", "CANCELLED"]
        )
        return (key := self.task()) and self.in_run(
            "updateTask",
            taskId=key,
            status=status,
            ownerMemberId=self.maybe(self.member(), 0.2 if status else 1),
            asTurn=self.holder(),
            requestId=self.maybe(self.new("request")),
        )

    def request_approval(self):
        member, task = self.member(), self.maybe(self.task(), 0.8)
        if earlier := self.maybe(self.pick(self.run.pending_approvals), 0.6):
            member, task = earlier.member, earlier.task and earlier.task.id
        key = self.new("plan")
        return self.in_run(
            "requestApproval",
            approvalId=key,
            memberId=member,
            taskId=task,
            title="Plan",
            content=key,
            asTurn=self.holder(),
        )

    def settle_approval(self):
        pending = [approval.id for approval in self.run.pending_approvals]
        if not (key := self.known("plan", self.run.approvals if self.chance(0.15) else pending)):
            return None
        if self.chance(0.2):
            return self.in_run("cancelApproval", approvalId=key)
        role = self.pick(["admin", "user", COORDINATOR, "user" if self.run.policy == "USER" else COORDINATOR])
        decision = self.pick(["APPROVE", "APPROVE", "REQUEST_CHANGES"])
        return self.in_run(
            "decideApproval", role, approvalId=key, decision=decision, feedback=self.maybe("Hm", 0.8)
        )

    def claim(self):
        if not self.run.unread() and self.chance(0.9):
            return self.send() if self.chance(0.3) else None
        # A claim that must find nobody also tests something, but less.
        due = [each for each in self.run.members.values() if self.run.can_wake(each, self.world.now)]
        if not due and self.chance(0.6):
            return None
        claim = {
            "claimId": f"claim-{len(self.sent)}",
            "limit": self.pick([1, 10]),
            "leaseSeconds": self.pick(LEASES),
        }
        return write("claimWakes", runId=self.maybe(self.run.id), **claim)


GROUPS = {
    "ownership": {
        "create_conversation": 2,
        "rename": 1,
        "create_run": 4,
        "map_workers": 4,
        "map_subagent": 3,
    },
    "lifecycle": {"transition": 4, "complete": 3, "end": 3, "recover": 1.5},
    "deletion": {"delete_run": 3, "delete_conversation": 0.7},
    "turns": {"open_turn": 9, "heartbeat": 2, "finish_turn": 8},
    "messages": {"send": 5, "acknowledge": 3},
    "tasks": {"create_tasks": 5, "update_task": 9},
    "approvals": {"request_approval": 7, "settle_approval": 7},
    "wakes": {"claim": 8, "fail_wake": 4},
    "replays": {"replay": 10, "replay_by_message": 0.7},
}
