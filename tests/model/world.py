"""The model's whole state, what a token can see of it, and how a rule refuses."""

from .state import Clock


class Refused(Exception):
    """Where the API promises no order of checks, any of `codes` is right."""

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
    def __init__(self, tokens):
        self.clock = Clock()
        self.tokens = list(tokens)
        self.conversations, self.runs, self.sessions = {}, {}, {}
        self.retired = set()
        self._inputs = {}
        self.begin(None, None, None)

    def begin(self, token, as_turn, choices):
        """`choices` is what the product did where it is free: the ids that it made up, and whom it woke."""
        self.token, self.as_turn, self.choices = token, as_turn, choices
        self._faults = set()

    def find_turn(self, key):
        """Whatever the scope."""
        session = self.sessions.get(key["sessionId"])
        return session and session.turns.get(key["turnId"])

    def conversation(self, conversation_id):
        conversation = self.conversations.get(conversation_id)
        refuse(NOT_FOUND=not (conversation and self.token.reaches(conversation)))
        return conversation

    def run(self, run_id):
        run = self.runs.get(run_id)
        refuse(NOT_FOUND=not (run and self.token.reaches(run.conversation)))
        return run

    def turn(self, key):
        turn = self.find_turn(key)
        if not (turn and self.token.reaches(turn.run.conversation)):
            self.settle(NOT_FOUND=True)
        return turn

    def note(self, **conditions):
        """Collects reasons to refuse, for `settle`."""
        self._faults.update(code for code, holds in conditions.items() if holds)

    def settle(self, **conditions):
        self.note(**conditions)
        refuse(**dict.fromkeys(self._faults, True))

    def note_retired(self, key):
        """Only a token with no scope may learn that an id was deleted."""
        if key in self.retired:
            self.note(ID_TAKEN=self.token.is_scoped, ID_RETIRED=not self.token.is_scoped)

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
