"""Who makes a write: which Turn, and with which token. Most have the right to, and the rest are the point."""

from dataclasses import dataclass

from . import authority
from .state import Token

ROLES = ("reader", "user", "worker", "coordinator", "admin")
TENANTS = ("acme", "zenith")


@dataclass
class Write:
    name: str
    input: dict
    token: Token

    def __str__(self):
        token = self.token
        scope = (
            (token.turn and token.turn.key) or (token.conversation and token.conversation.id) or token.tenant
        )
        return f"{token.name} ({token.role} in {scope or 'all'}): {self.name} {self.input}"


def command_line_tokens():
    return [Token(f"{role}@{tenant or 'all'}", role, tenant) for tenant in (None, *TENANTS) for role in ROLES]


def running_turns(runs):
    return [turn for run in runs for turn in run.turns if turn.status == "RUNNING"]


def stale_turns(world, random, run):
    """The latest that do not run, which may still have a token, or else those that run for another Run."""
    if random.random() < 0.6:
        return [turn for turn in run.turns if turn.status != "RUNNING"][-3:]
    near = running_turns(each for each in run.conversation.runs if each is not run)
    return near or running_turns(each for each in world.runs.values() if each is not run)


class Signer:
    def __init__(self, world, random, run, author, is_careful):
        self._world, self._random, self._run, self._author = world, random, run, author
        self._is_careful = is_careful

    def _slips(self, probability):
        return not self._is_careful and self._random.random() < probability

    def sign(self, name, input, role=None, holding=None):
        """`role` is the one that would usually make it. `holding` is the Turn that it renews or finishes."""
        random, tokens, turn = self._random, self._world.tokens, holding
        if name in authority.OF_TURNS or (name in ("startRun", "deleteRun") and self._slips(0.1)):
            turn = self._author
        if self._slips(0.07):
            token = random.choice(tokens[-5:] if random.random() < 0.4 else tokens)
        elif turn and (near := self._tokens_near(turn)) and random.random() < 0.7:
            token = random.choice(near)
        else:
            may_be_worker = (turn or name == "claimWakes") and authority.role_allows("worker", name)
            of_root = turn and turn.session.top.role == "COORDINATOR"
            if not role and may_be_worker and (self._slips(0.15) if of_root else random.random() < 0.6):
                role = "worker"
            token = self.token_for(role or random.choice(["coordinator"] * 5 + ["admin"]))
        if turn and not holding and (token.turn is not turn or random.random() < 0.3):
            input = input | {"asTurn": turn.key}
        return Write(name, input, token)

    def _tokens_near(self, turn):
        """That Turn's own and those of the Sessions above it, or at times any in its Conversation."""
        tokens = [
            token
            for token in self._world.tokens
            if token.turn and token.conversation is turn.run.conversation
        ]
        if self._slips(0.15):
            return tokens[-4:]
        return [token for token in tokens if token.turn is turn or turn.session.is_below(token.turn.session)][
            -3:
        ]

    def token_for(self, role):
        """One that reaches the Run, but at times another tenant's."""
        tokens = [each for each in self._world.tokens if each.role == role and not each.turn]
        if self._run and not self._slips(0.05):
            clock, conversation = self._world.clock, self._run.conversation
            tokens = [each for each in tokens if each.reaches(conversation) and each.is_valid(clock)]
        return self._random.choice(tokens)
