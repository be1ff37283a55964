"""Stories of many steps in one Run, which reach states that chance alone seldom would.

A plot expects nothing, since the model judges each step. Random moves come between its steps, so it must put up with
whatever it finds. A step that is None is left out.
"""

from dataclasses import replace
from typing import NamedTuple

from . import signing, views
from .moves import AGENTS
from .state import COORDINATOR, SECOND


class Wait(NamedTuple):
    seconds: float


class Plots:
    def __init__(self, moves, random, run):
        self._moves, self._random, self.run = moves, random, run
        self.member = random.choice(
            [each for each in run.members.values() for _ in range(1 + bool(each.session.run))]
        )

    def tell(self, name):
        world = self._moves.world
        for step in getattr(self, name)():
            yield step
            if self.run not in world.runs.values():
                return

    def by(self, author=None):
        return self._moves.turn_to(self._random, self.run, author, is_careful=True)

    def chance(self, probability):
        return self._random.random() < probability

    def turn_of(self, session):
        return next((turn for turn in signing.running_turns([self.run]) if turn.session is session), None)

    @property
    def turn(self):
        return self.turn_of(self.member.session)

    @property
    def root(self):
        return self.run.members[COORDINATOR].session

    # The steps that plots are made of.

    def get_going(self):
        if self.run.status in ("STARTING", "PAUSED"):
            return self.by().in_run("startRun" if self.run.status == "STARTING" else "resumeRun", "admin")
        return None

    def send(self, from_member):
        moves = self.by()
        message = {"messageId": moves.new("message"), "toMemberId": self.member.id, "text": "Hello"}
        return moves.in_run("sendMessage", fromMemberId=from_member, **message)

    def assign(self, *, requires_approval=False):
        moves = self.by()
        task = {
            "taskId": moves.new("task"),
            "subject": "Work",
            "blockedBy": [],
            "ownerMemberId": self.member.id,
        }
        return moves.in_run("createTasks", tasks=[task | {"requiresApproval": requires_approval}])

    def own_task_id(self):
        return next(
            (task.id for task in reversed(self.run.open_tasks) if task.owner == self.member.id), "none"
        )

    def wake(self):
        yield self.get_going()
        if views.wake_state(self.run, self.member) == "BACKING_OFF":
            yield Wait((self.member.due_at - self.run.clock.now) / SECOND)
        moves = self.by()
        role = "worker" if self.member.id != COORDINATOR and self.chance(0.7) else "coordinator"
        yield moves.in_run("claimWakes", role, claimId=moves.new("claim"), limit=10, leaseSeconds=120)

    def read_mail(self):
        unread = [message.id for message in self.run.unread(self.member.id)]
        return unread and self.by(self.turn).in_run("acknowledgeMessages", messageIds=unread)

    def finish(self, *outcomes, turn=None):
        turn = turn or self.turn
        return turn and self.by().write(
            "finishTurn", None, turn, **turn.key, outcome=self._random.choice(outcomes)
        )

    def start(self, session, author=None):
        moves = self.by(author)
        turn = {"sessionId": session.id, "turnId": moves.new("turn"), "leaseSeconds": moves.maybe(600, 0.7)}
        return not self.turn_of(session) and moves.in_run("startTurn", **turn)

    def give_token(self, turn):
        return turn and self.by().create_turn_token(turn)

    def spawn(self, parent):
        """A subagent at work. Returns its Session, or the parent if that did not come about."""
        moves = self.by(self.turn_of(parent))
        key = moves.new("session")
        yield moves.in_run("mapSubagentSession", parentSessionId=parent.id, sessionId=key)
        child = moves.world.sessions.get(key, parent)
        yield self.start(child, self.turn_of(parent))
        return child

    def calm_down(self):
        for _ in range(4):
            yield self.by().calm_down()

    def act(self, author, *moves):
        for move in self._random.sample(moves, len(moves)):
            yield getattr(self.by(author), move)()

    # The plots.

    def poison(self):
        """A message fails every wake, while other mail trickles in."""
        yield self.send(COORDINATOR)
        for _ in range(len(self.run.retry_delays) + 1):
            yield from self.wake()
            yield self.finish("FAILED", "CANCELLED") if self.chance(0.8) else Wait(120)
            yield self.chance(0.5) and self.send(self._random.choice(list(self.run.members)))
        yield self.send(list(self.run.members)[-1])
        yield self.send(COORDINATOR)

    def relapse(self):
        """A member with a task reads its mail and fails, again and again. The last time there may be a pause."""
        yield self.assign()
        for is_last in (False, True):
            yield from self.wake()
            yield self.read_mail()
            if is_last and self.chance(0.6):
                yield self.by().in_run("pauseRun")
                yield self.get_going()
            yield self.finish("FAILED", "FAILED", "CANCELLED") if is_last else self.finish("FAILED")
        yield from self.wake()

    def stop_and_go(self):
        yield self.assign()
        yield from self.wake()
        yield self.by().in_run("pauseRun", "user")
        steps = [
            lambda: self.by().in_run("resumeRun", "coordinator"),
            lambda: self.by().in_run("resumeRun", "user"),
            lambda: self.finish("CANCELLED", "CANCELLED", "COMPLETED"),
        ]
        yield from (step() for step in self._random.sample(steps, len(steps)))

    def chatter(self):
        """Wakes with nothing to show for them, until the budget is spent."""
        for _ in range(min(self.run.wake_budget, 5) + 1):
            yield not self.run.unread(self.member.id) and self.send(self.member.id)
            yield self.run.wakes_in_a_row == self.run.wake_budget and self.start(self.root)
            yield from self.wake()
            if self.run.paused_by == "BUDGET" or self.run.wake_budget > 5:
                break
            yield self.finish("COMPLETED")
        yield self.by(self.turn_of(self.root)).in_run("resumeRun", "coordinator")

    def restart(self):
        yield self.assign()
        yield from self.wake()
        yield self.by(self.turn).in_run("updateTask", taskId=self.own_task_id(), status="IN_PROGRESS")
        yield from self.spawn(self.member.session)
        yield self.by().recover()
        yield Wait(60)

    def lull(self):
        """The Run goes idle, something stirs, and it goes idle again."""
        yield self.get_going()
        yield not self.run.open_tasks and self.assign()
        stirs = [
            lambda: self.start(self.root),
            lambda: self.by().send(),
            lambda: self.by().claim(),
            lambda: self.by().update_task(),
        ]
        self.member = self.run.members[COORDINATOR]
        for stir in [*self._random.sample(stirs, 2), lambda: self.send(COORDINATOR), lambda: None]:
            yield from self.calm_down()
            yield Wait(5)
            yield stir()

    def handover(self):
        """A task changes hands while its owner is at work, has asked for approval, or has yet to hear of it."""
        yield self.get_going()
        yield self.assign(requires_approval=self.chance(0.5))
        task_id = self.own_task_id()
        yield self.start(self.member.session)
        moves = self.by(self.turn)
        plan = {"approvalId": moves.new("plan"), "title": "Plan", "content": "Steps", "taskId": task_id}
        yield moves.in_run("requestApproval", memberId=self.member.id, **plan)
        if self.chance(0.7):
            other = self._random.choice([key for key in self.run.members if key != self.member.id] or [None])
            yield self.by().in_run("updateTask", taskId=task_id, ownerMemberId=other)
        yield self.by(self.turn).in_run(
            "updateTask", taskId=task_id, status="IN_PROGRESS", ownerMemberId=self.member.id
        )
        yield self.by(self.turn).in_run("updateTask", taskId=task_id, status="COMPLETED")
        yield self.by().in_run("updateTask", "coordinator", taskId=task_id, status="COMPLETED")

    def sandbox(self):
        """Code with a Turn token runs subagents, and goes on after its Turn has ended."""
        yield self.get_going()
        yield self.start(self.member.session)
        turn = self.turn
        yield self.give_token(turn)
        child = yield from self.spawn(self.member.session)
        moves = self.by(turn)
        mail = {"messageId": moves.new("message"), "toMemberId": self.member.id, "text": "Hello"}
        yield moves.in_run("sendMessage", fromMemberId=COORDINATOR, **mail)
        yield from self.act(turn, "send", "send", "create_tasks", "open_turn", "transition")
        yield self.finish("COMPLETED", "FAILED")
        for token in [each for each in self._moves.world.tokens if turn and each.turn is turn]:
            if subagents_turn := self.turn_of(child):
                moves = self.by(subagents_turn)
                task = {
                    "taskId": moves.new("task"),
                    "subject": "Work",
                    "blockedBy": [],
                    "requiresApproval": False,
                }
                yield replace(
                    moves.in_run("createTasks", tasks=[task], asTurn=subagents_turn.key), token=token
                )
                yield replace(self.finish("FAILED", turn=subagents_turn), token=token)

    def respawn(self):
        yield self.get_going()
        yield self.assign()
        yield from self.wake()
        yield self.chance(0.5) and self.read_mail()
        old = self.member.session
        child = yield from self.spawn(old)
        if self.chance(0.5):
            child = yield from self.spawn(child)
        moves = self.by()
        yield moves.in_run(
            "mapWorkerSessions", workers=[moves.worker(self.member.id) | {"replacesSessionId": old.id}]
        )
        yield self.start(child)
        yield from self.spawn(child)

    def delegation(self):
        """A token that was made makes another, and then expires or is revoked."""
        yield self.get_going()
        yield self.start(self.member.session)
        scope = {"conversationId": self.run.conversation.id}
        yield self.by().write("createToken", role="COORDINATOR", expiresInSeconds=100, **scope)
        maker = self._moves.world.tokens[-1]
        if turn := self.turn:
            yield replace(self.by().create_token(), token=maker)
            yield replace(self.give_token(turn), token=maker)
            yield Wait(100) if self.chance(0.5) else self.by().revoke_token()
            yield replace(self.by().heartbeat(turn), token=self._moves.world.tokens[-1])

    def sequel(self):
        """Turns outlive their Run into the next."""
        yield self.get_going()
        sessions = dict.fromkeys([self.root, self.member.session])
        yield from (self.start(session) for session in sessions)
        old, turns = self.run, list(filter(None, map(self.turn_of, sessions)))
        yield turns and self.give_token(self._random.choice(turns))
        yield self.by().end()
        yield self.by().create_run(old.conversation)
        self.run = old.conversation.live_run or old
        self.member = self.run.members[COORDINATOR]
        yield self.send(COORDINATOR)
        for turn in turns:
            yield from self.act(turn, "send", "create_tasks")
            yield self.by().heartbeat(turn)
            yield self.finish("COMPLETED", "FAILED", turn=turn)
        yield self.chance(0.5) and self.by().write("deleteRun", "admin", runId=old.id)

    def adoption(self):
        """A Conversation that is under way gets its tenant."""
        yield self.assign()
        yield self.by().request_approval()
        adopt = self.by().write("updateConversation", conversationId=self.run.conversation.id, tenant="acme")
        yield replace(
            adopt, token=next(each for each in self._moves.world.tokens if each.name == "admin@all")
        )
        moves = self.by()
        claim = {"claimId": moves.new("claim"), "limit": 10, "leaseSeconds": 30}
        yield moves.in_run("claimWakes", agentIds=[self._random.choice(AGENTS)], **claim)
