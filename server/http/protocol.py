"""HTTP heads: bounds on a request's, which uvicorn would buffer without end, and one write for an answer's."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...db.errors import Code, Refusal
from ...resolvers import json, limits
from .. import failures, logs

MAX_HEAD_BYTES = 64 * 1024


class _OneWrite:
    """A transport that sends a successful answer's head with its body. Apart, they wake the client twice."""

    __slots__ = ("_head", "_transport", "close")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.close = transport.close

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.writelines((self._head, data))
            self._head = b""
        elif data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        else:
            self._transport.write(data)

    def is_closing(self) -> bool:
        return self._transport.is_closing()


class BoundedProtocol(HttpToolsProtocol):
    _head_bytes = 0
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._head_timer = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        # The answer to a POST always has a body, and it follows the head at once.
        if cycle.scope["method"] == "POST":
            cycle.transport = _OneWrite(self.transport)
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        unfinished = self.scope if self._head_bytes else None
        super().data_received(data)
        # uvicorn sets the method once it has the whole head.
        if self.scope and "method" in self.scope:
            if self._head_timer is not None:
                self._stop_timer()
            if self.cycle and self.cycle.response_complete and self.cycle.scope is self.scope:
                # The rest of a refused body has stopped uvicorn's idle timer, and nothing would restart it.
                self.timeout_keep_alive_task = self.loop.call_later(
                    self.timeout_keep_alive, self.timeout_keep_alive_handler
                )
            return
        if self.scope is unfinished:
            self._head_bytes += len(data)
        else:
            self._stop_timer()
            self._head_timer = self.loop.call_later(limits.REQUEST_SECONDS, self.transport.close)
            # The read in which a head begins may be mostly the body of the request before it.
            self._head_bytes = 1
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self._refuse()

    def _stop_timer(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
        self._head_timer, self._head_bytes = None, 0

    def _refuse(self) -> None:
        refusal = Refusal(Code.LIMIT_EXCEEDED, "The URL and headers are too long. Send the query with POST.")
        body = json.encode({"errors": failures.of_request(refusal, logs.request_id())})
        self.transport.write(
            b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
            b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        self.transport.close()
