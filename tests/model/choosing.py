"""Random choices among the model's things. Most fit its state, and the rest are stale, foreign or taken."""

from .signing import Signer

_KINDS = ("chat", "run", "session", "ask", "turn", "message", "task", "plan", "request", "claim")


class Chooser:
    def __init__(self, world):
        self.world, self.sent = world, []
        self.used = {kind: [] for kind in _KINDS}

    def turn_to(self, random, run, author=None, *, is_careful=False):
        """The next write is for this Run, by this Turn. A careful one has a new id and a token that reaches it."""
        self.random, self.run, self.author, self.is_careful = random, run, author, is_careful
        self.signer = Signer(self.world, random, run, author, is_careful)
        return self

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, items):
        return self.random.choice(list(items)) if items else None

    def maybe(self, value, probability=0.5):
        return value if self.chance(probability) else None

    def new(self, kind):
        """A new id, or now and then one that was used before."""
        used = self.used[kind]
        if used and not self.is_careful and self.chance(0.06):
            return self.pick(used)
        used.append(f"{kind}-{len(used)}")
        return used[-1]

    def known(self, kind, fitting):
        """One of the fitting ids, or now and then any that was ever used."""
        return self.pick(self.used[kind]) if self.chance(0.06) else self.pick(fitting)

    def member(self):
        return "nobody" if self.chance(0.02) else self.pick(self.run.members)

    def own_member(self):
        """Mostly the one that the author works for."""
        return self.author.session.top.member_id if self.author and self.chance(0.8) else self.member()

    def own(self, items, member_of):
        """Mostly those of the author's member, if it has any."""
        member_id = self.own_member() if self.author else None
        return [each for each in items if member_of(each) == member_id] or items

    def session(self, *, or_itself=True):
        """Mostly one that the author may map and run."""
        if self.chance(0.06):
            return self.pick(self.used["session"] + self.used["chat"])
        sessions = [each for each in self.world.sessions.values() if each.is_in(self.run)]
        if self.author and self.chance(0.8):
            top = self.author.session
            sessions = [
                each for each in sessions if each.is_below(top) or (or_itself and each is top)
            ] or sessions
        return self.pick(sessions).id

    def turn(self):
        anywhere = [turn for run in self.world.runs.values() for turn in run.active_turns]
        return self.pick(self.run.turns[-5:] if self.chance(0.15) else self.run.active_turns or anywhere)

    def write(self, name, role=None, holding=None, /, **input):
        """Arguments that are None are left out."""
        given = {key: value for key, value in input.items() if value is not None}
        return self.signer.sign(name, given, role, holding)

    def in_run(self, name, role=None, /, **input):
        return self.write(name, role, runId=self.run.id, **input)
