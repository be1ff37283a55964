"""uvicorn's HTTP/1.1, with limits on a request's headers, on the time that they may take, and on pipelining."""

import asyncio
from collections import deque
from typing import Any, cast

from uvicorn.protocols.http.flow_control import FlowControl

from ...db.errors import Code, Refusal
from ...resolvers import limits
from .. import failures, logs
from ..connections import Connection, Connections
from .upgrades import UpgradeDecliningProtocol

MAX_HEADER_BYTES = 64 * 1024
# An empty header takes thirty times its bytes in memory.
MAX_HEADERS = 128
# Requests that may wait on a connection for the answers to earlier ones. It is closed after the last of them.
MAX_PIPELINED = 16
# The key in a request's scope for the memory that its URL and headers take. It is missing if they are short.
HEADER_BYTES = "runroster.header_bytes"
_SHORT_BYTES = 2048


def connect(others: Connections, app_state: dict[str, Any], **options: Any) -> Connection:
    """Makes the protocol for a new connection."""
    connection = Connection(others)
    connection.protocol = BoundedProtocol(app_state=app_state | {"connection": connection}, **options)
    return connection


class _SingleWriteTransport:
    """Sends a 200's headers and body in one write. uvicorn's two add a fifth to `ownerRun`'s CPU time."""

    __slots__ = ("_headers", "_transport", "close")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._headers = b""
        self.close = transport.close

    def write(self, data: bytes) -> None:
        if self._headers:
            self._transport.writelines((self._headers, data))
            self._headers = b""
        elif data.startswith(b"HTTP/1.1 200 "):
            self._headers = data
        else:
            self._transport.write(data)

    def is_closing(self) -> bool:
        return self._transport.is_closing()


class _PipelineFull(Exception):
    """Stops the parser."""


class _Flow(FlowControl):
    """uvicorn reads on whenever a request asks for its body, however many others wait behind that one."""

    def __init__(self, transport: asyncio.Transport, pipeline: deque[Any]) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if self.read_paused and not self._pipeline:
            super().resume_reading()


class BoundedProtocol(UpgradeDecliningProtocol):
    # Whether the connection has sent its last request.
    _is_full = False
    _header_bytes = 0
    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._connection: Connection = self.app_state["connection"]
        self.flow = _Flow(transport, self.pipeline)
        self._header_timer = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_header_timer()
        super().connection_lost(exc)

    def is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def become_websocket(self) -> None:
        self._is_full = True
        self.transport.pause_reading()
        self._connection.others.queue_handshake(self._shake_hands)

    def _shake_hands(self) -> None:
        if self.transport.is_closing():
            return
        super().become_websocket()
        self._connection.protocol = self.transport.get_protocol()
        self.transport.set_protocol(self._connection)
        self.transport.resume_reading()
        # The parser refers back to this protocol, and would keep it and its headers for long.
        self.parser = cast(Any, None)

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            self._is_full, self.cycle.keep_alive = True, False
            raise _PipelineFull
        UpgradeDecliningProtocol.on_message_begin(self)

    def send_400_response(self, msg: str) -> None:
        if not self._is_full:
            super().send_400_response(msg)

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        # Only the answer to a POST is sure to have a body, without which the headers would never be sent.
        if cycle.scope["method"] == "POST":
            cycle.transport = _SingleWriteTransport(self.transport)
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        if self._is_full:
            return
        unfinished = self.scope if self._header_bytes else None
        super().data_received(data)
        if len(self.headers or ()) > MAX_HEADERS:
            self._refuse_long_headers()
            return
        # uvicorn sets the method once it has all the headers.
        if self.scope and "method" in self.scope:
            cycle = self.cycle
            may_be_long = self._header_bytes or len(data) > _SHORT_BYTES
            if self._header_timer is not None:
                self._stop_header_timer()
            if cycle is None or cycle.scope is not self.scope:
                return
            if may_be_long and HEADER_BYTES not in cycle.scope:
                self._weigh_headers(cycle)
            if cycle.response_complete:
                # This data belongs to a request that was already refused. uvicorn stopped its idle timer for it.
                self.timeout_keep_alive_task = self.loop.call_later(
                    self.timeout_keep_alive, self.timeout_keep_alive_handler
                )
            elif cycle.more_body and cycle.body:
                # The request may have to wait for room. Asking for more of its body resumes the reading.
                self.flow.pause_reading()
            return
        if self.scope is unfinished:
            self._header_bytes += len(data)
        else:
            self._stop_header_timer()
            self._header_timer = self.loop.call_later(limits.REQUEST_SECONDS, self.transport.close)
            # A request began in this data. It is not counted, as most of it may be the previous request's body.
            self._header_bytes = 1
            self._connection.others.note_in_headers(self._connection)
        if self._header_bytes > MAX_HEADER_BYTES:
            self._refuse_long_headers()

    def _weigh_headers(self, cycle: Any) -> None:
        cycle.scope[HEADER_BYTES] = 2 * len(self.url) + sum(
            len(name) + len(value) for name, value in self.headers
        )
        cycle.on_response = self._complete_and_forget

    def _complete_and_forget(self) -> None:
        """An idle connection keeps its last request."""
        if not self.pipeline and self.cycle.scope is self.scope:
            self.url, self.cycle.body = b"", bytearray()
            self.headers.clear()
            self.scope.update({"path": "", "raw_path": b"", "query_string": b""})
        self.on_response_complete()

    def _stop_header_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()
        self._connection.others.in_headers.pop(self._connection, None)
        self._header_timer, self._header_bytes = None, 0

    def _refuse_long_headers(self) -> None:
        if self.transport.is_closing():
            return
        refusal = Refusal(Code.LIMIT_EXCEEDED, "The URL and headers are too long. Send the query with POST.")
        body = failures.body(refusal, logs.begin_request(dict(self.headers or ())))
        self.transport.write(
            b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
            b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        self.transport.close()
