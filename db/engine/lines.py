"""Where this process's writes wait for a locked Conversation: in a line of its own, holding no connection."""

import asyncio
from collections import deque

from ..errors import Code, Refusal, unavailable

# Beyond this, one Conversation's writers would take up the requests that a server allows.
LONGEST_LINE = 256
# The rest are refused after this pause, or those that retry at once would keep the process busy.
REFUSAL_SECONDS = 0.5


class Busy(Exception):
    """Ends a write's attempt, because another holds this Conversation."""

    def __init__(self, conversation_id: str) -> None:
        self.conversation_id = conversation_id


class StillBusy(Refusal):
    """A write's patience with a locked Conversation has run out."""

    def __init__(self) -> None:
        super().__init__(
            Code.UNAVAILABLE, "The Conversation has been locked for too long. Retry with the same ids."
        )


class Lines:
    def __init__(self) -> None:
        # A Conversation is here while it is some write's turn. The futures are those of the writes behind that one.
        self.waiting: dict[str, deque[asyncio.Future[None]]] = {}


class Place:
    """One write's turns. Leaving passes each on to the next in its line."""

    __slots__ = ("_lines", "_turns")

    def __init__(self, lines: Lines) -> None:
        self._lines = lines.waiting
        self._turns: set[str] = set()

    def has_turn(self, conversation_id: str) -> bool:
        return conversation_id in self._turns

    def try_turn(self, conversation_id: str) -> bool:
        if conversation_id not in self._lines:
            self._lines[conversation_id] = deque()
            self._turns.add(conversation_id)
        return conversation_id in self._turns

    async def wait_for_turn(self, conversation_id: str, deadline: float, goes_first: bool) -> None:
        self.leave()
        if self.try_turn(conversation_id):
            return
        line = self._lines[conversation_id]
        if len(line) >= LONGEST_LINE and not goes_first:
            await asyncio.sleep(REFUSAL_SECONDS)
            raise unavailable("Too many writes are waiting for this Conversation.")
        called = asyncio.get_running_loop().create_future()
        line.insert(0 if goes_first else len(line), called)
        try:
            async with asyncio.timeout_at(deadline):
                await called
        except TimeoutError:
            raise StillBusy from None
        finally:
            if not called.cancelled():
                self._turns.add(conversation_id)
            elif called in line:
                line.remove(called)

    def leave(self) -> None:
        while self._turns:
            conversation_id = self._turns.pop()
            line = self._lines[conversation_id]
            while line and line[0].cancelled():
                line.popleft()
            if line:
                line.popleft().set_result(None)
            else:
                del self._lines[conversation_id]
