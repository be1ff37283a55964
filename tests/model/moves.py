"""Random writes of each kind. A move gives a Write, or None if there is nothing to act on."""

from dataclasses import replace

from . import views
from .choosing import Chooser
from .signing import ROLES, TENANTS
from .state import COORDINATOR

WORKERS = ("writer", "tester")
AGENTS = ("planner", "typist")
LABELS = ("red", "blue")
LEASES = (30, 120, 600)


class Moves(Chooser):
    def replay(self):
        """Mostly by the same token, whose Turn may have ended since."""
        earlier = self.pick(self.sent[-6:] if self.chance(0.4) else self.sent)
        if earlier.name == "revokeToken":
            return None
        return replace(earlier, token=self.pick(self.world.tokens)) if self.chance(0.3) else earlier

    def replay_by_message(self):
        """A createRun that names its Run only by the originating message."""
        ids = {"conversationId": self.run.conversation.id, "originatingMessageId": self.run.origin}
        earlier = self.pick([each for each in self.sent if ids.items() <= each.input.items()])
        return earlier and self.write("createRun", **earlier.input | {"runId": None})

    def create_conversation(self):
        if len(self.world.conversations) >= 3 and self.chance(0.8):
            return None
        return self.write(
            "createConversation",
            conversationId=self.maybe(self.pick(self.used["session"]), 0.1) or self.new("chat"),
            title=self.maybe("A"),
            agentId=self.pick([None, *AGENTS]),
            labels=self.random.sample(LABELS, self.pick([0, 1, 2])),
            tenant=self.maybe(self.pick(TENANTS), 0.3),
        )

    def edit_conversation(self):
        return self.write(
            "updateConversation",
            conversationId=self.run.conversation.id,
            title=self.maybe(self.pick("AB")),
            labels=self.maybe(self.random.sample(LABELS, self.pick([0, 1, 2]))),
            tenant=self.maybe(self.pick(TENANTS), 0.2 if self.run.conversation.tenant else 0.7),
            requestId=self.maybe(self.new("request")),
        )

    def worker(self, member_id):
        agent = {"agentId": self.pick(AGENTS)} if self.chance(0.8) else {}
        return {"sessionId": self.new("session"), "memberId": member_id, **agent}

    def create_run(self, conversation=None):
        conversations = self.world.conversations.values()
        conversation = conversation or self.pick(
            [each for each in conversations if not each.live_run or self.chance(0.2)]
        )
        if not conversation:
            return None
        workers = [self.worker(member) for member in self.random.sample(WORKERS, self.pick([0, 1, 2, 2, 2]))]
        write = self.write(
            "createRun",
            conversationId=conversation.id,
            runId=self.new("run"),
            originatingMessageId=self.maybe(self.new("ask"), 0.7),
            continuedFromRunId=self.maybe(self.known("run", [run.id for run in conversation.runs])),
            starting=self.chance(0.15),
            approvalPolicy=self.pick(["COORDINATOR", "COORDINATOR", "USER", "USER", "AUTOMATIC"]),
            workers=list({worker["sessionId"]: worker for worker in workers}.values()),
            retryDelaysSeconds=self.pick([None, None, [], [20], [0, 20]]),
            wakeBudget=self.pick([None, None, None, 2, 5]),
        )
        fitting = [
            each for each in self.world.tokens if each.role == "coordinator" and each.reaches(conversation)
        ]
        return replace(write, token=self.pick(fitting)) if self.chance(0.9) else write

    def map_workers(self):
        workers = {}
        for member in self.random.sample([*WORKERS, *WORKERS, "critic"], self.pick([1, 1, 2])):
            sessions = self.world.sessions.values()
            holders = [each.id for each in sessions if (each.run, each.member_id) == (self.run, member)]
            workers[member] = self.worker(member)
            if holders and self.chance(0.9):
                workers[member]["replacesSessionId"] = self.pick(
                    holders[-2:] if self.chance(0.2) else holders[-1:]
                )
        distinct = {worker["sessionId"]: worker for worker in workers.values()}
        return self.in_run("mapWorkerSessions", workers=list(distinct.values()))

    def map_subagent(self):
        return self.in_run(
            "mapSubagentSession", parentSessionId=self.session(), sessionId=self.new("session")
        )

    def get_going(self):
        if self.run.status == "PAUSED" and self.chance(0.25):
            return self.send(from_user=True)
        return self.transition("startRun" if self.run.status == "STARTING" else "resumeRun")

    def transition(self, name=None):
        name = name or self.pick(["startRun", "pauseRun", "pauseRun", "pauseRun", "resumeRun"])
        role = None if name == "startRun" else self.maybe("user")
        return self.in_run(name, role, requestId=self.maybe(self.new("request"), 0.7))

    def edit_run(self):
        patch = {self.pick(["cost", "trace"]): self.pick([None, 1, 2])}
        return self.in_run("updateRun", metadataPatch=patch, requestId=self.maybe(self.new("request")))

    def complete(self):
        turn = self.maybe(self.pick(self.world.sessions[self.run.conversation.id].active_turns), 0.8)
        return self.in_run("completeRun", turnId=turn and turn.id)

    def end(self):
        name = self.pick(["failRun", "cancelRun", "abandonRun"])
        return self.in_run(name, self.maybe("user") if name == "cancelRun" else None)

    def recover(self):
        request = self.maybe(self.new("request"))
        return self.write("recoverConversation", conversationId=self.run.conversation.id, requestId=request)

    def open_turn(self):
        if self.chance(0.5) and len(self.run.active_turns) > 2:
            return None
        queued = self.maybe(self.pick([turn for turn in self.run.turns if turn.status == "QUEUED"]))
        session = self.run.conversation.id if self.chance(0.15) else self.session(or_itself=False)
        session, turn_id = (queued.session.id, queued.id) if queued else (session, self.new("turn"))
        if not queued and self.chance(0.2):
            return self.in_run("queueTurn", sessionId=session, turnId=turn_id)
        return self.in_run(
            "startTurn", sessionId=session, turnId=turn_id, leaseSeconds=self.maybe(self.pick(LEASES))
        )

    def run_subagent(self):
        """The next step towards a subagent at work."""
        sessions = [each for each in self.world.sessions.values() if each.parent and each.run is self.run]
        free = self.pick([each for each in sessions if not each.active_turns])
        if not free:
            return len(sessions) < 3 and self.map_subagent()
        lease_seconds = self.maybe(self.pick(LEASES))
        return self.in_run(
            "startTurn", sessionId=free.id, turnId=self.new("turn"), leaseSeconds=lease_seconds
        )

    def heartbeat(self, turn=None):
        turn = turn or self.turn()
        return turn and self.write("heartbeatTurn", None, turn, **turn.key)

    def finish_turn(self, turn=None, outcomes=("COMPLETED", "COMPLETED", "FAILED", "CANCELLED")):
        if not (turn := turn or self.turn()):
            return None
        outcome = self.pick(outcomes)
        retry = self.maybe(self.pick([0, 45]), 0.25 if turn.claim and outcome != "COMPLETED" else 0.03)
        return self.write("finishTurn", None, turn, **turn.key, outcome=outcome, retryAfterSeconds=retry)

    def fail_wake(self):
        turn = self.pick([turn for turn in self.run.active_turns if turn.claim])
        return turn and self.finish_turn(turn, ("FAILED", "FAILED", "CANCELLED"))

    def calm_down(self):
        """The next step towards a Run in which nothing happens."""
        if turn := self.pick(self.run.active_turns):
            return self.finish_turn(turn, ["COMPLETED" if turn.status == "RUNNING" else "CANCELLED"])
        unread = [each.id for each in self.run.unread() if each.notice != "RUN_IDLE" or self.chance(0.2)]
        return unread and self.in_run("acknowledgeMessages", messageIds=unread)

    def delete_run(self):
        ended = [run.id for run in self.world.runs.values() if not run.live or self.chance(0.2)]
        return (key := self.known("run", ended)) and self.write("deleteRun", "admin", runId=key)

    def delete_conversation(self):
        key = self.known("chat", self.world.conversations)
        return self.write("deleteConversation", "admin", conversationId=key, cancelLiveRun=self.chance(0.5))

    def send(self, from_user=False):
        message = {"messageId": self.new("message"), "toMemberId": self.member(), "text": "Hello"}
        if from_user or self.chance(0.25):
            return self.in_run("sendGroupMessage", self.maybe("user", 0.6), **message)
        return self.in_run("sendMessage", fromMemberId=self.own_member(), **message)

    def acknowledge(self):
        keys = [each.id for each in self.own(self.run.unread(), lambda each: each.to) if self.chance(0.8)]
        keys += filter(None, [self.known("message", [])])
        return keys and self.in_run("acknowledgeMessages", messageIds=list(dict.fromkeys(keys)))

    def create_tasks(self):
        if len(self.run.open_tasks) > 2 and self.chance(0.8):
            return None
        keys = list(dict.fromkeys(self.new("task") for _ in range(self.pick([1, 1, 2]))))
        tasks = []
        for index, key in enumerate(keys):
            candidates = (
                keys if self.chance(0.1) else [*(task.id for task in self.run.open_tasks), *keys[:index]]
            )
            blocker = self.maybe(self.known("task", candidates), 0.35)
            task = {"taskId": key, "subject": "Work", "blockedBy": [blocker] if blocker else []}
            owner = {"ownerMemberId": self.member()} if self.chance(0.8) else {}
            tasks.append(task | owner | {"requiresApproval": self.chance(0.25)})
        return self.in_run("createTasks", tasks=tasks)

    def task(self):
        tasks = list(self.run.tasks.values()) if self.chance(0.1) else self.run.open_tasks
        return self.known("task", [task.id for task in self.own(tasks, lambda task: task.owner)])

    def update_task(self):
        if not (key := self.task()):
            return None
        status = self.pick(
            [None, None, "PENDING", "IN_PROGRESS", "IN_PROGRESS", "COMPLETED", "COMPLETED", "CANCELLED"]
        )
        write = self.in_run(
            "updateTask", taskId=key, status=status, requestId=self.maybe(self.new("request"))
        )
        if self.chance(0.15 if status else 1):
            write.input["ownerMemberId"] = self.pick([None, self.member(), self.member(), self.own_member()])
        return write

    def request_approval(self):
        member, task = self.own_member(), self.maybe(self.task(), 0.8)
        if earlier := self.maybe(self.pick(self.run.pending_approvals), 0.3):
            member, task = earlier.member, earlier.task and earlier.task.id
        key = self.new("plan")
        return self.in_run(
            "requestApproval", approvalId=key, memberId=member, taskId=task, title="Plan", content=key
        )

    def settle_approval(self):
        pending = [approval.id for approval in self.run.pending_approvals]
        if not (key := self.known("plan", self.run.approvals if self.chance(0.15) else pending)):
            return None
        if self.chance(0.35):
            return self.in_run("cancelApproval", approvalId=key)
        role = self.pick(
            ["admin", "user", COORDINATOR, *[{"USER": "user"}.get(self.run.policy, COORDINATOR)] * 3]
        )
        decision = self.pick(["APPROVE", "APPROVE", "REQUEST_CHANGES"])
        return self.in_run(
            "decideApproval", role, approvalId=key, decision=decision, feedback=self.maybe("Hm", 0.9)
        )

    def claim(self):
        if not self.run.unread() and self.chance(0.9):
            return self.send() if self.chance(0.3) else None
        # A claim that must find nobody also tests something, but less.
        if "DUE" not in (
            views.wake_state(self.run, each) for each in self.run.members.values()
        ) and self.chance(0.8):
            return None
        return self.write(
            "claimWakes",
            claimId=self.new("claim"),
            runId=self.maybe(self.run.id, 0.4),
            agentIds=self.maybe([self.pick(AGENTS)], 0.2),
            limit=self.pick([1, 2, 10]),
            leaseSeconds=self.pick(LEASES),
        )

    def create_turn_token(self, turn=None):
        holders = {token.turn for token in self.world.tokens}
        turn = turn or self.pick(
            [each for each in self.run.active_turns if each not in holders or self.chance(0.1)]
        )
        if not turn:
            return None
        role = "COORDINATOR" if turn.session.top.role == "COORDINATOR" or self.chance(0.2) else "WORKER"
        return self.write(
            "createToken",
            "worker" if role == "WORKER" and self.chance(0.5) else None,
            role=role,
            turn=turn.key,
        )

    def create_token(self):
        turn = self.turn()
        scopes = {
            "tenant": self.pick(TENANTS),
            "conversationId": self.run.conversation.id,
            "turn": turn and turn.key,
        }
        chosen = self.random.sample(list(scopes), self.pick([0, 2]) if self.chance(0.05) else 1)
        maker_role = self.pick([*ROLES, "coordinator", "admin"])
        return self.write(
            "createToken",
            maker_role,
            role=self.pick([*ROLES, *[maker_role] * 4]).upper(),
            name=self.maybe("dana", 0.3),
            expiresInSeconds=self.pick([None, 100, 5000]),
            **{name: scopes[name] for name in chosen},
        )

    def revoke_token(self):
        """Not one whose row the watchdog may have removed."""
        world = self.world
        made = [
            token
            for token in world.tokens
            if token.maker and replace(token, revoked=False).is_valid(world.clock)
            if token.conversation in (None, *world.conversations.values())
            if not token.turn or world.find_turn(token.turn.key) is token.turn
        ]
        if not (doomed := self.pick(made)):
            return None
        write = self.write("revokeToken", self.pick(["admin", doomed.maker.role]), tokenId=doomed.id)
        return replace(write, token=doomed.maker) if self.chance(0.4) else write


# Moves and their weights.
GROUPS = {
    "ownership": {
        "create_conversation": 2,
        "edit_conversation": 2,
        "create_run": 3,
        "map_workers": 3,
        "map_subagent": 2,
    },
    "lifecycle": {"transition": 4, "edit_run": 1.5, "complete": 3, "end": 3, "recover": 1.5},
    "deletion": {"delete_run": 3, "delete_conversation": 0.7},
    "turns": {"open_turn": 9, "heartbeat": 2, "finish_turn": 5},
    "subagents": {"run_subagent": 7, "map_workers": 1.5},
    "messages": {"send": 5, "acknowledge": 3},
    "tasks": {"create_tasks": 5, "update_task": 9},
    "approvals": {"request_approval": 6, "settle_approval": 5},
    "wakes": {"claim": 12, "fail_wake": 8},
    "calm": {"calm_down": 30},
    "tokens": {"create_turn_token": 7, "create_token": 4, "revoke_token": 1},
    "replays": {"replay": 7, "replay_by_message": 0.5},
}
