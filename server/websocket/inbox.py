"""Reading a socket's messages, each within its party's share of the event loop, of the requests and of memory."""

import asyncio
from typing import Any

from ...db.actors import NOBODY
from ...db.errors import Code, Refusal
from ...resolvers import limits
from ...resolvers.budgets.accounts import Account
from .. import parameters
from ..admission import Admission, Ticket
from .protocol import Close, GuardedSocketProtocol

# All that a client may send until it has shown a token.
MAX_UNAUTHENTICATED_BYTES = 16 * 1024
# A socket may hold so much of a message before that counts as a request.
SHORT_BYTES = 4 * 1024


class Closing(Exception):
    """Ends the socket, with a close code and a reason."""


class Gone(Exception):
    """The socket has ended."""


class Inbox:
    def __init__(self, wire: GuardedSocketProtocol, admission: Admission) -> None:
        self._wire = wire
        self._admission = admission
        self._bytes_left = MAX_UNAUTHENTICATED_BYTES
        self.party = NOBODY
        # The last message's. Whoever does not take it away has it closed when the next message is asked for.
        self.ticket: Ticket | None = None

    async def next(self) -> Any:
        """The next message, decoded. While its party has no room for it, the client has to wait."""
        self.close_ticket()
        wire = self._wire
        while wire.queue.empty() and (self.party is NOBODY or wire.unfinished_bytes() <= SHORT_BYTES):
            await self._parse_some()
        account = Account(self._admission.budgets, NOBODY) if self.party is NOBODY else await self._admit()
        if wire.queue.empty():
            await self._read_long(account)
        frame: Any = wire.queue.get_nowait()
        if frame["type"] == "websocket.disconnect":
            raise Gone
        await account.take_turn()
        try:
            return await parameters.decode_within(account, frame.get("text") or "", "message")
        except Refusal as refusal:
            account.note_failure()
            if isinstance(refusal, parameters.TooManyValues):
                raise Closing(Close.MESSAGE_TOO_BIG, refusal.message) from None
            if refusal.code == Code.UNAVAILABLE:
                raise Closing(Close.TRY_AGAIN_LATER, "UNAVAILABLE: Retry shortly.") from None
            raise Closing(Close.BAD_MESSAGE, "Send each message as JSON text.") from None

    def close_ticket(self) -> None:
        if self.ticket is not None:
            self.ticket.close()
            self.ticket = None

    async def _admit(self) -> Ticket:
        """The place comes before any memory, or those who have places could be waiting for this one's memory."""
        await self._admission.requests.acquire(self.party)
        self.ticket = Ticket(self._admission, self.party)
        return self.ticket

    async def _read_long(self, account: Account) -> None:
        try:
            async with asyncio.timeout(limits.REQUEST_SECONDS):
                while self._wire.queue.empty():
                    await account.use(max(0, self._wire.unfinished_bytes() - account.used))
                    await self._parse_some()
        except TimeoutError:
            raise Closing(Close.TRY_AGAIN_LATER, "A message took too long to arrive. Reconnect.") from None

    async def _parse_some(self) -> None:
        await self._wire.until_data()
        pace = self._admission.budgets.pace
        if pace.is_used_up(self.party):
            await pace.wait(self.party)
        if self._wire.has_ended:
            raise Gone
        size = self._wire.parse_some()
        if self.party is NOBODY:
            self._bytes_left -= size
            if self._bytes_left < 0:
                raise Closing(Close.MESSAGE_TOO_BIG, "Send a short connection_init first.")
