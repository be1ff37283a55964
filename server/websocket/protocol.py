"""A bound on what a WebSocket may send before it has shown a token. Each could otherwise fill a 4 MiB buffer."""

from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode

from .transport import ACKNOWLEDGEMENT

MAX_STRANGER_BYTES = 64 * 1024


class GuardedSocketProtocol(WebSocketsSansIOProtocol):
    # None once the client is known.
    _room: int | None = MAX_STRANGER_BYTES

    def data_received(self, data: bytes) -> None:
        if self._room is not None and self.handshake_initiated:
            self._room -= len(data)
            if self._room < 0:
                self.conn.fail(CloseCode.MESSAGE_TOO_BIG, "Wait for connection_ack before sending more.")
                self.transport.write(b"".join(self.conn.data_to_send()))
                self.close_sent = True
                self.transport.close()
                return
        super().data_received(data)

    def send(self, message: Any) -> Any:
        if self._room is not None and message.get("text") == ACKNOWLEDGEMENT:
            self._room = None
        return super().send(message)
