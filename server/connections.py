"""What stands between a client's TCP connection and uvicorn's protocol for it, HTTP or WebSocket.

It keeps what a connection holds outside the budgets small, and tells when an answer has really left the process.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from time import monotonic
from typing import Any

from starlette.types import Scope

# The event loop would read 256 KiB at a time from each connection, before anything can tell it to stop.
READ_BYTES = 16 * 1024
# Beyond the requests and sockets that the settings allow. Past this, those that have been silent longest are closed.
MOST_IDLE = 3000
# Connections that have sent only a part of a request's headers. Past this, the oldest is closed.
MOST_IN_HEADERS = 256
# In one round of the event loop. Otherwise 2,000 sockets that open together stop all else for half a second.
MOST_HANDSHAKES = 4


class Connections:
    def __init__(self, most_busy: int) -> None:
        self.open: set[Connection] = set()
        self.in_headers: dict[Connection, None] = {}
        # Each read is used up before the next, so one buffer serves all.
        self.buffer = memoryview(bytearray(READ_BYTES))
        self._most = self._sweep_at = most_busy + MOST_IDLE
        self._handshakes: deque[Callable[[], None]] = deque()

    def add(self, connection: Connection) -> None:
        if len(self.open) >= self._sweep_at:
            self._close_some_idle()
        self.open.add(connection)

    def note_in_headers(self, connection: Connection) -> None:
        self.in_headers[connection] = None
        if len(self.in_headers) > MOST_IN_HEADERS:
            del self.in_headers[oldest := next(iter(self.in_headers))]
            oldest.transport.abort()

    def queue_handshake(self, shake_hands: Callable[[], None]) -> None:
        if not self._handshakes:
            asyncio.get_running_loop().call_soon(self._start_some_handshakes)
        self._handshakes.append(shake_hands)

    def _start_some_handshakes(self) -> None:
        call_soon = asyncio.get_running_loop().call_soon
        for _ in range(min(MOST_HANDSHAKES, len(self._handshakes))):
            call_soon(self._handshakes.popleft())
        if self._handshakes:
            call_soon(self._start_some_handshakes)

    def _close_some_idle(self) -> None:
        """Finding them means looking at all, so a tenth go at once."""
        some = MOST_IDLE // 10
        idle = (each for each in self.open if each.protocol.is_idle() and not each.is_behind)
        for connection in sorted(idle, key=attrgetter("heard_at"))[:some]:
            self.open.remove(connection)
            connection.transport.close()
        self._sweep_at = max(self._most, len(self.open) + some)


class Connection(asyncio.BufferedProtocol):
    __slots__ = ("_buffer", "_when_sent", "heard_at", "is_behind", "others", "protocol", "transport")

    protocol: Any
    transport: asyncio.Transport

    def __init__(self, others: Connections) -> None:
        self.others = others
        self._buffer = others.buffer
        self._when_sent: list[Callable[[], object]] = []
        self.heard_at = monotonic()
        # Whether anything that was written is still in this process, because the client has not taken it.
        self.is_behind = False

    @staticmethod
    def of(scope: Scope) -> Connection:
        return scope["state"]["connection"]

    def when_sent(self, call: Callable[[], object]) -> None:
        """Calls it once all that has been written has left the process, or the connection is lost."""
        if self.is_behind:
            self._when_sent.append(call)
        else:
            call()

    async def until_sent(self) -> None:
        while self.is_behind:
            sent = asyncio.Event()
            self._when_sent.append(sent.set)
            await sent.wait()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        transport.set_write_buffer_limits(0)
        self.others.add(self)
        self.protocol.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.others.open.discard(self)
        self.others.in_headers.pop(self, None)
        self.protocol.connection_lost(exc)
        self._catch_up()
        # The protocol refers back to this, and the two would wait for the garbage collector.
        self.protocol = None

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.heard_at = monotonic()
        self.protocol.data_received(self._buffer[:nbytes])

    def pause_writing(self) -> None:
        self.is_behind = True
        self.protocol.pause_writing()

    def resume_writing(self) -> None:
        self.protocol.resume_writing()
        self._catch_up()

    def _catch_up(self) -> None:
        self.is_behind = False
        calls, self._when_sent = self._when_sent, []
        for call in calls:
            call()
