"""uvicorn's WebSocket, changed so that it parses only when asked to, and keeps nothing of a message once it is taken.

A client's bytes would otherwise become messages as fast as they came, outside every budget.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

from ..connections import Connection

# This many bytes of the smallest frames take about a millisecond.
PARSED_AT_ONCE = 1024
# Past this, reading stops until all is parsed. Stopping and starting take a system call each.
_MOST_UNPARSED = 4096
_FRAGMENT_BYTES = 64


class Close(IntEnum):
    MESSAGE_TOO_BIG = 1009
    INTERNAL_ERROR = 1011
    RESTARTING = 1012
    TRY_AGAIN_LATER = 1013
    BAD_MESSAGE = 4400
    NOT_INITIALISED = 4401
    FORBIDDEN = 4403
    INIT_TIMEOUT = 4408
    DUPLICATE_ID = 4409
    INITIALISED_TWICE = 4429


class GuardedSocketProtocol(WebSocketsSansIOProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.connection: Connection = self.app_state["connection"]
        self._unparsed = bytearray()
        self._arrived = asyncio.Event()
        self._owed_pong = b""

    @property
    def has_ended(self) -> bool:
        return self.close_sent or self.disconnected or self.transport.is_closing()

    def is_idle(self) -> bool:
        return self.close_sent

    def unfinished_bytes(self) -> int:
        """What it holds of a message that has not all arrived."""
        return (
            len(self.conn.reader.buffer) + (self.conn.current_size or 0) + _FRAGMENT_BYTES * len(self.frames)
        )

    async def until_data(self) -> None:
        """Until there is something to parse, or the socket has ended."""
        while not self._unparsed and not self.has_ended:
            self._resume_reading()
            self._arrived.clear()
            await self._arrived.wait()

    def parse_some(self) -> int:
        """Puts finished messages into `queue`. Returns how many bytes it took."""
        some = self._unparsed[:PARSED_AT_ONCE]
        del self._unparsed[:PARSED_AT_ONCE]
        super().data_received(some)  # pyright: ignore[reportArgumentType]
        return len(some)

    async def send_texts(self, texts: Iterable[bytes]) -> None:
        """Waits while the client is behind, so that only one write is ever buffered. ASGI would want them decoded."""
        await self.connection.until_sent()
        if not self.has_ended and self.conn.state is State.OPEN:
            for text in texts:
                self.conn.send_text(text)
            self.transport.write(b"".join(self.conn.data_to_send()))

    def fail(self, code: Close, reason: str) -> None:
        """Closes without waiting for the client to agree."""
        if self.has_ended:
            return
        if self.handshake_complete:
            self.conn.fail(code, reason)
            self.transport.write(b"".join(self.conn.data_to_send()))
        self.close_sent = True
        self.transport.close()
        self._arrived.set()

    def data_received(self, data: bytes) -> None:
        if not self.handshake_initiated:
            super().data_received(data)
        elif not self.close_sent:
            self._unparsed += data
            self._arrived.set()
            if not self.read_paused and len(self._unparsed) > _MOST_UNPARSED:
                self.read_paused = True
                self.transport.pause_reading()

    async def send(self, message: Any) -> None:
        await super().send(message)
        if message["type"] == "websocket.accept":
            self.request.headers.clear()
            self.scope["headers"] = []
        elif message["type"] == "websocket.close" and self.close_timer is not None:
            # Nothing more is parsed, the client's own close included. It closes its side when it sees ours end.
            self._forget_input()
            with suppress(OSError):
                self.transport.write_eof()

    def handle_text(self, event: Frame) -> None:
        super().handle_text(event)
        # The parser keeps its last frame until the next one comes.
        event.data = b""

    def handle_bytes(self, event: Frame) -> None:
        super().handle_bytes(event)
        event.data = b""

    def handle_cont(self, event: Frame) -> None:
        super().handle_cont(event)
        event.data = b""

    def handle_ping(self) -> None:
        """A client that is behind gets only the answer to its last ping, as the protocol allows."""
        # The frames of one read are parsed together, so this may also hold a close, or be empty.
        if answer := b"".join(self.conn.data_to_send()):
            was_owed, self._owed_pong = self._owed_pong, answer
            if not was_owed:
                self.connection.when_sent(self._send_pong)

    def keepalive_timeout(self) -> None:
        """uvicorn would close with 1011, after which graphql-ws never reconnects."""
        self.fail(Close.TRY_AGAIN_LATER, "A ping went unanswered. Reconnect.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget_input()
        self._arrived.set()
        super().connection_lost(exc)

    def _send_pong(self) -> None:
        pong, self._owed_pong = self._owed_pong, b""
        if not self.has_ended:
            self.transport.write(pong)

    def _resume_reading(self) -> None:
        if self.read_paused:
            self.read_paused = False
            self.transport.resume_reading()

    def _forget_input(self) -> None:
        """The parser is part of a reference cycle, so what it holds would wait for a late garbage collection."""
        self.conn.reader.discard()
        self.conn.parser_exc = None
        self._unparsed.clear()
        self.frames = []
        while self.handshake_complete and not self.queue.empty():
            self.queue.get_nowait()
