"""Serves a request that offers another protocol, such as `Upgrade: h2c`, as if it had offered none.

httptools stops after the headers of any such request, and uvicorn then runs it with an empty body. Here the
headers are parsed once more without the offer, so that the body and later requests are read as usual.
"""

import sys
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class UpgradeDecliningProtocol(HttpToolsProtocol):
    # Where in the last data the parser stopped for an offer that is to be declined.
    _stopped_at: int | None = None

    def data_received(self, data: Any) -> None:
        super().data_received(data)
        while self._stopped_at is not None:
            data, self._stopped_at = memoryview(data)[self._stopped_at :], None
            headers = self._headers_without_offer()
            # The old parser takes the request for finished, and after `Connection: close` would read no more.
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn sets it.
            super().data_received(headers)
            if not self.transport.is_closing():
                super().data_received(data)

    def _should_upgrade(self) -> bool:
        """Saying yes to every offer makes uvicorn call `handle_websocket_upgrade`, and not run the request."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        if self.scope["method"] == "GET" and super()._should_upgrade():
            self.become_websocket()
        else:
            # uvicorn calls this while it handles the parser's exception, which alone has the position.
            (self._stopped_at,) = cast(httptools.HttpParserUpgrade, sys.exception()).args

    def become_websocket(self) -> None:
        super().handle_websocket_upgrade()

    def _headers_without_offer(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % (name, value) for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"
