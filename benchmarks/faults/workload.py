"""What the writers send: moves in a few Conversations at a time, and the claims of pools that wait for work."""

import itertools
from collections.abc import Callable
from random import Random

from .journal import Operation
from .moves import Move, Planned, hand_out_wakes
from .picture import MEMBERS, TENANTS, Conversation

CONVERSATIONS = 8
OPERATIONS_PER_CONVERSATION = 600
# A deleted Conversation takes its evidence along, so most are only left behind.
DELETE_EVERY = 8


class Workload:
    def __init__(self, random: Random, on_conversation: Callable[[Conversation], None]) -> None:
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
        return Move(self._random, f"{next(self._numbers)}", conversation, self._open).plan()

    def next_waiting_claim(self) -> Planned:
        claim_id = f"claim-{next(self._numbers)}"
        input = {"claimId": claim_id, "limit": 2, "leaseSeconds": 1, "waitSeconds": 2}
        input["agentIds"] = [self._random.choice(MEMBERS[1:])]
        operation = Operation(
            "claimWakes", input, "", claim_id, role="worker", tenant=self._random.choice(TENANTS)
        )
        return operation, lambda: hand_out_wakes(operation, self._open)

    def _create_conversation(self) -> Planned:
        number = next(self._births)
        conversation = Conversation(f"chat-{number}", TENANTS[number % 3], doomed=number % DELETE_EVERY == 1)

        def learn() -> None:
            self._open.append(conversation)
            self._on_conversation(conversation)

        key = conversation.id
        operation = Operation("createConversation", {"conversationId": key}, key, key, creates=True)
        operation.tenant = conversation.tenant
        return operation, learn
