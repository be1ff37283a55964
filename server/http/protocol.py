"""uvicorn's HTTP/1.1, with limits on the size of a request's headers and on the time that they may take."""

import asyncio
from typing import Any

from ...db.errors import Code, Refusal
from ...resolvers import limits
from .. import failures, logs
from .upgrades import UpgradeDecliningProtocol

MAX_HEADER_BYTES = 64 * 1024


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


class BoundedProtocol(UpgradeDecliningProtocol):
    _header_bytes = 0
    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._header_timer = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_header_timer()
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        # Only the answer to a POST is sure to have a body, without which the headers would never be sent.
        if cycle.scope["method"] == "POST":
            cycle.transport = _SingleWriteTransport(self.transport)
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        unfinished = self.scope if self._header_bytes else None
        super().data_received(data)
        # uvicorn sets the method once it has all the headers.
        if self.scope and "method" in self.scope:
            if self._header_timer is not None:
                self._stop_header_timer()
            if self.cycle and self.cycle.response_complete and self.cycle.scope is self.scope:
                # This data belongs to a request that was already refused. uvicorn stopped its idle timer for it.
                self.timeout_keep_alive_task = self.loop.call_later(
                    self.timeout_keep_alive, self.timeout_keep_alive_handler
                )
            return
        if self.scope is unfinished:
            self._header_bytes += len(data)
        else:
            self._stop_header_timer()
            self._header_timer = self.loop.call_later(limits.REQUEST_SECONDS, self.transport.close)
            # A request began in this data. It is not counted, as most of it may be the previous request's body.
            self._header_bytes = 1
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self._refuse_long_headers()

    def _stop_header_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()
        self._header_timer, self._header_bytes = None, 0

    def _refuse_long_headers(self) -> None:
        refusal = Refusal(Code.LIMIT_EXCEEDED, "The URL and headers are too long. Send the query with POST.")
        body = failures.body(refusal, logs.begin_request(dict(self.headers or ())))
        self.transport.write(
            b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
            b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        self.transport.close()
