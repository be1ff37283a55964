"""The model's whole state, and how a rule refuses."""

from . import effects


class Refused(Exception):
    """The order in which refusals are checked is no part of the API, so any of `codes` is right."""

    def __init__(self, codes):
        super().__init__(codes)
        self.codes = codes


class Unchanged(Exception):
    """A replay or a no-op."""


def refuse(**conditions):
    """Refuses with the codes whose conditions hold, if any."""
    if codes := {code for code, holds in conditions.items() if holds}:
        raise Refused(codes)


class World:
    def __init__(self):
        self.conversations, self.runs, self.sessions = {}, {}, {}
        self.retired = set()
        self.now = 0
        # The role of the current write's token, and the product's answer, for the ids that it makes up.
        self.role = self.answer = None
        self._inputs = {}
        self._faults = set()

    def conversation(self, conversation_id):
        refuse(NOT_FOUND=conversation_id not in self.conversations)
        return self.conversations[conversation_id]

    def run(self, run_id):
        refuse(NOT_FOUND=run_id not in self.runs)
        return self.runs[run_id]

    def turn(self, session_id, turn_id):
        refuse(NOT_FOUND=session_id not in self.sessions or turn_id not in self.sessions[session_id].turns)
        return self.sessions[session_id].turns[turn_id]

    def note(self, **conditions):
        """Collects reasons to refuse, for `settle`."""
        self._faults.update(code for code, holds in conditions.items() if holds)

    def settle(self, **conditions):
        self.note(**conditions)
        refuse(**dict.fromkeys(self._faults, True))

    def replay(self, key, input):
        """Ends the write if `key` was used before: as a no-op if the input was the same."""
        if key in self._inputs:
            if self._inputs[key] == input:
                raise Unchanged
            self.settle(IDEMPOTENCY_CONFLICT=True)

    def was_given(self, key, input):
        return self._inputs.get(key) == input

    def remember(self, key, input):
        if None not in key:
            self._inputs[key] = input

    def apply(self, rule, role, input, answer):
        """Whether the write changes anything, or else the codes that it may be refused with."""
        self.role, self.answer = role, answer
        self._faults.clear()
        try:
            rule(self, input)
        except Unchanged:
            return False
        except Refused as refusal:
            return refusal.codes
        return True

    def pass_time(self, seconds):
        """Returns the Turns whose leases lapsed."""
        self.now += seconds
        lapsed = [
            turn
            for run in self.runs.values()
            for turn in run.turns
            if turn.expires and turn.expires <= self.now
        ]
        effects.end_turns(lapsed, "FAILED", self.now)
        return lapsed
